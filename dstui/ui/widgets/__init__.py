"""Each pane has one widget here."""
