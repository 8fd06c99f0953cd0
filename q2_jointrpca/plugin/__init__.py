"""The QIIME 2 interface to the Python API: types, formats, transformers and actions."""
