"""`python -m slaterank`."""

from slaterank.cli.main import main

main()
