"""The jobs that write one result at their end, such as post-processing, polishing, extraction and masks."""
