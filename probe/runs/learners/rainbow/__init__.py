"""Rainbow in any environment: from scratch, with transplanted layers, or over a frozen encoder."""
