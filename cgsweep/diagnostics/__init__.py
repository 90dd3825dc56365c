"""Commands that inspect a workspace: doctor, the dry run, and cache usage."""
