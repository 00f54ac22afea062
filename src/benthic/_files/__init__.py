"""How features reach files, whatever kind of backend the user gave."""
