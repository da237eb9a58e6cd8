"""Tables, stored files and pages."""
