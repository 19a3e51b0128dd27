"""Names and descriptions of the label-preserving edits that ``stress`` and ``augment`` apply."""

#: ``TextAugmenter`` implements them. They are listed separately so that the CLI's help needs no slow import.
EDITS = {
    "punctuation": "Add a punctuation mark",
    "no-punctuation": "Remove a punctuation mark",
    "filler": "Add a filler word",
    "spaces": "Add leading, trailing and inner spaces",
    "width": "Swap full-width and half-width forms",
    "case": "Change to upper or lower case",
    "emoji": "Add a neutral emoji",
    "traditional": "Convert to traditional Chinese",
    "delete": "Delete a word",
    "synonym": "Replace a word with a synonym",
    "typo": "Substitute a homophone",
}
