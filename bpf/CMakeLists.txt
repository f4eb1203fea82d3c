# The BPF programs and their skeleton.
