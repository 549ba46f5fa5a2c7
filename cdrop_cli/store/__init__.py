"""Run folders: plain files, written atomically and checksummed. No torch."""
