"""One module per family of causes. A cause is a function from a case to a finding."""
