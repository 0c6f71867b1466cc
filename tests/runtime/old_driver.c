/* A libcuda.so.1 that behaves as CUDA 12.0's does: it has no later entry point, and it loads
 * neither a cubin of CUDA 13 nor PTX past version 8.0. It prints what it is given to load.
 *
 * If REAL_DRIVER names a driver, that one does the work. Otherwise no work is done. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 12000, INVALID_VALUE = 1, INVALID_IMAGE = 200, UNSUPPORTED_PTX_VERSION = 222 };

typedef int Lookup(const char *name, void **function, int version, uint64_t flags, int *status);
typedef int Load(void **module, const char *image, unsigned count, void *names, void *values);

static Lookup *real(void) {
    const char *path = getenv("REAL_DRIVER");
    return path ? (Lookup *)dlsym(dlopen(path, RTLD_NOW), "cuGetProcAddress_v2") : NULL;
}

static int get_version(int *version) { return *version = VERSION, 0; }

static int load_cubin(void) { return puts("loaded: a cubin"), fflush(stdout), INVALID_IMAGE; }

static int load_ptx(void **module, const char *image, unsigned count, void *names, void *values) {
    int major = 0, minor = 0;
    sscanf(strstr(image, ".version"), ".version %d.%d", &major, &minor);
    printf("loaded: PTX %d.%d\n", major, minor), fflush(stdout);
    if (10 * major + minor > 80) return UNSUPPORTED_PTX_VERSION;
    if (!real()) return 0;
    void *load;
    real()("cuModuleLoadDataEx", &load, VERSION, 0, NULL);
    return ((Load *)load)(module, image, count, names, values);
}

static int succeed(void) { return 0; }
static int give_one(int *result) { return *result = 1, 0; }
static int give_zero(void *_, int *result) { return *result = 0, 0; }
static int give_handle(void **handle) { return *handle = malloc(1), 0; }
static int give_id(void *_, uint64_t *id) { return *id = 1, 0; }
static int allocate(void **memory, size_t size) { return *memory = calloc(size, 1), 0; }
static int of_function(int *value, int attribute) { return *value = attribute ? 0 : 1024, 0; }
static int of_device(int *value, int attribute) {
    return *value = attribute == 75 ? 9 : attribute == 76 ? 0 : 1 << 16, 0; /* it is sm_90 */
}

int cuInit(unsigned flags) { return 0; } /* it is called again, through the lookup */

Lookup cuGetProcAddress_v2;

static const struct {
    const char *name;
    void *function;
    int is_always_used;
} OWN[] = {
    {"cuGetProcAddress", cuGetProcAddress_v2, 1},
    {"cuDriverGetVersion", get_version, 1},
    {"cuModuleLoadData", load_cubin, 1},
    {"cuModuleLoadDataEx", load_ptx, 1},
    {"cuCtxGetId", give_id},
    {"cuDeviceGetAttribute", of_device},
    {"cuDeviceGetCount", give_one},
    {"cuFuncGetAttribute", of_function},
    {"cuMemAlloc", allocate},
    {"cuMemAllocFromPoolAsync", allocate},
    {"cuMemHostAlloc", allocate},
    {"cuOccupancyMaxActiveBlocksPerMultiprocessor", give_one},
    {"cuStreamCreate", give_handle},
    {"cuStreamIsCapturing", give_zero},
};

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = NULL;
    if (status) *status = 0;
    if (version > VERSION) return INVALID_VALUE;
    for (size_t i = 0; i < sizeof OWN / sizeof *OWN; i++)
        if (!strcmp(name, OWN[i].name) && (OWN[i].is_always_used || !real()))
            return *function = OWN[i].function, 0;
    return real() ? real()(name, function, version, flags, status) : (*function = succeed, 0);
}
