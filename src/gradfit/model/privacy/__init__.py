"""Keeping training rows out of a model that leaves the process.

A fit counts the rows behind each term (`counts`). When the model is saved or pickled, a row that is alone in
some term is replaced in the Hessian by a stand-in (`lone_rows`), and what else could give it back is left
out or rounded (`sharing`)."""
