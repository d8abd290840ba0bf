"""What must hold of the data. `problems` gathers what reading finds, and `whole_log` the rest."""
