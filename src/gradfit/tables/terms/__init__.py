"""From typed columns to terms: levels, gaps, and the schema that a model keeps."""
