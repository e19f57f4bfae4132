"""R's notation for a model, read as plain data. No part of a formula is ever run as code."""
