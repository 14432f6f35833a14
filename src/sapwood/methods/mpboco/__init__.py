"""MPBoCo (Sun et al.): a frozen vision-language backbone, a pool of keys and prompts, and a dual-branch CRF tagger."""
