"""The function attributes that tell LLVM's NVPTX back end how a kernel will be launched."""

NVPTX_LAUNCH_BOUNDS = r'"nvvm\.(maxntid|minctasm)"="[0-9]{1,4}"'
"""A regular expression. Other back ends ignore these attributes, so their families accept them too,
and a user's pass can set one without asking for the target."""
