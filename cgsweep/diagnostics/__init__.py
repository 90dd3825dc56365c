"""Commands that inspect a workspace: `doctor`, `errors`, the dry run, and the cache's."""
