"""The only scheduler: applies the policy's decisions to the tables."""
