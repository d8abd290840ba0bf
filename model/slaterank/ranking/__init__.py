"""From a request to an answer, with a saved model and a source of features. It knows no server.

Start at `ranker`.
"""
