"""Files and frames, as typed columns and then as features.

Every table takes the same four steps, which `pipeline.py` strings together:

1. parse: `formats/` splits a file or a frame into columns of `cells/`;
2. tally: `kinds/tally.py` sums up what each column's cells could be;
3. decide: `kinds/rule.py` turns the tally into a kind, such as number or category;
4. convert: `kinds/convert.py` gives the values, and `terms/` deals with their gaps and makes them features.

`frames.py` takes a frame through them in one piece. `scan.py` and `files/` take files through in many.
"""
