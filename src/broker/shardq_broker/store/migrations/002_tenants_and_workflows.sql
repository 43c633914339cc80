-- Format 2 has journal entries and records that version 0.1 would misread.
SELECT;
