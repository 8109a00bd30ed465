"""Light learners on top of a frozen encoder, in any environment. They know nothing of folders or records."""
