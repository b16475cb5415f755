"""Everything that Singular asks of GitHub. Only this package imports githubkit."""
