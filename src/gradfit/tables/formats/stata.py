"""Stata's .dta files, through pandas."""

import io
import struct

import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.formats.columnar import HeldInMemory


class Stata(HeldInMemory):
    """A .dta file. A column whose values all have labels is a category, in the order of its values."""

    format_name = "Stata"

    def _read(self) -> pa.Table:
        try:
            import pandas as pd
        except ImportError:
            raise InputError(
                f"{self.label} is a Stata file, which needs pandas: pip install pandas"
            ) from None
        with self.files[0].open() as stream:
            data = stream.read()
        try:
            frame = pd.read_stata(io.BytesIO(data))
        except (ValueError, LookupError, OverflowError, struct.error) as error:
            cause = " ".join(str(error).strip().partition("\n\n")[0].split())  # the rest advises on pandas
            raise InputError(f"{self.label} is a Stata file that cannot be read: {cause}") from None
        for name in frame.select_dtypes("category"):
            # Numbers of which only some have a label, such as "refused", are left to the typing rule.
            if frame[name].cat.categories.inferred_type != "string":
                frame[name] = frame[name].astype(object).map(str, na_action="ignore")
        return pa.Table.from_pandas(frame, preserve_index=False)
