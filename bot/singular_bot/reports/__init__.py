"""Everything that the App says on GitHub, and the outbox that sends it."""
