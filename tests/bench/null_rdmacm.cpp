// A librdmacm call that returns at once, so that call_cost times the probe and not the kernel.
#include <rdma/rdma_cma.h>

int rdma_resolve_route(rdma_cm_id* /*id*/, int /*timeout_ms*/) { return 0; }
