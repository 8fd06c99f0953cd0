"""Sample metadata, parsed once into a `StudyDesign`. No other package infers types or subjects."""
