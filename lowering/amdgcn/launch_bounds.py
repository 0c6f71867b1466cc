"""The function attributes that tell LLVM's AMDGPU back end how a kernel will be launched."""

AMDGCN_LAUNCH_BOUNDS = (
    r'"amdgpu-flat-work-group-size"="1,[0-9]{1,4}"|"uniform-work-group-size"="true"'
)
"""A regular expression. Other back ends ignore these attributes, so their families accept them too,
and a user's pass can set one without asking for the target."""
