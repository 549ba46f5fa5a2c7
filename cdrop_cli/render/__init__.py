"""Tables, figures, HTML and exports. No torch."""
