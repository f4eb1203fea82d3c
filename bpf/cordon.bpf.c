/* Every LSM program, in one object so that they share their maps. */
#include "bpf/files.bpf.h"
#include "bpf/metadata.bpf.h"
#include "bpf/network.bpf.h"

/* The kernel loads only LSM programs that declare a licence compatible with its own. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
