"""The embedded engine, on transformers and PEFT. It needs the `local` extra."""
