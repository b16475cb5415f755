"""What people and other Apps do on GitHub. The REST routes call the same verbs, as the App."""
