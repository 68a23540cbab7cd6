/* A libnvidia-ml.so.1 that answers from a table, so that tests run the real pynvml.
 *
 * $NVML_RIG_TABLE names a file of "gpu<TAB>key<TAB>value" lines, read again whenever it is
 * replaced. gpu is -1 for the driver. A reading with no line is not supported.
 *
 *   value "1 2 3"       numbers, in the order that the function returns them
 *   value "!4"          that NVML error
 *   value "8|0"         8 on the first read, and 0 from then on
 *   value "~50 10"      from 50 to 59, at random
 *   value "+1000"       a counter that gains 1000 a second
 *   key "answer:NAME"   an error number, "block" or "crash"; NAME is a function or "*"
 *   key "delay:NAME"    milliseconds to take
 *   key "one-lock"      a blocked call also blocks every later one, as the real driver can
 *
 * A blocked call returns once the table no longer says so. A FIFO named as the table, with ".events"
 * added, carries Xid events as pairs of 32-bit numbers: the GPU and the code.
 *
 * $NVML_RIG_CALLS names a file that gets one line for each call.
 */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DRIVER (-1)
#define MAX_NUMBERS 64

typedef struct {
    int gpu;
    char *key, *value;
} Entry;

static Entry *entries;
static size_t entry_count;
static struct stat loaded;
static volatile int driver_is_locked;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return a->gpu != b->gpu ? a->gpu - b->gpu : strcmp(a->key, b->key);
}

/* Old tables are never freed: another thread may still hold one of their values. */
static void refresh(void) {
    struct stat now;
    const char *path = getenv("NVML_RIG_TABLE");
    if (!path || stat(path, &now)) return;
    if (now.st_ino == loaded.st_ino && now.st_mtim.tv_nsec == loaded.st_mtim.tv_nsec) return;
    FILE *file = fopen(path, "r");
    if (!file) return;
    fstat(fileno(file), &loaded);
    char *text = calloc(loaded.st_size + 1, 1), *line;
    size_t size = fread(text, 1, loaded.st_size, file);
    fclose(file);
    entries = calloc(size / 5 + 1, sizeof *entries);
    for (entry_count = 0; (line = strsep(&text, "\n")) && *line; entry_count++) {
        entries[entry_count].gpu = atoi(strsep(&line, "\t"));
        entries[entry_count].key = strsep(&line, "\t");
        entries[entry_count].value = line;
    }
    qsort(entries, entry_count, sizeof *entries, compare);
}

static char *moving(const char *value) {
    static __thread char text[24];
    char *rest;
    long long number = strtoll(value + 1, &rest, 0);
    number = *value == '+' ? number * (time(NULL) % 10000000) : number + rand() % atoi(rest);
    snprintf(text, sizeof text, "%lld", number);
    return text;
}

static const char *find(int gpu, const char *format, ...) {
    char key[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key, sizeof key, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&table_lock);
    Entry wanted = {gpu, key, NULL};
    Entry *found = bsearch(&wanted, entries, entry_count, sizeof *entries, compare);
    char *value = found ? found->value : NULL;
    if (value && strchr(value, '|')) value = strsep(&found->value, "|");
    pthread_mutex_unlock(&table_lock);
    return value && (*value == '~' || *value == '+') ? moving(value) : value;
}

static const char *find_fault(const char *kind, int gpu, const char *function) {
    const char *value = find(gpu, "%s:%s", kind, function);
    if (!value) value = find(gpu, "%s:*", kind);
    return value || gpu == DRIVER ? value : find_fault(kind, DRIVER, function);
}

static nvmlReturn_t enter(int gpu, const char *function) {
    const char *calls = getenv("NVML_RIG_CALLS");
    if (calls) {
        int file = open(calls, O_WRONLY | O_APPEND | O_CREAT, 0666);
        dprintf(file, "%d %s\n", gpu, function);
        close(file);
    }
    pthread_mutex_lock(&table_lock);
    refresh();
    pthread_mutex_unlock(&table_lock);
    const char *delay = find_fault("delay", gpu, function);
    const char *answer = find_fault("answer", gpu, function);
    if (delay) usleep(atoi(delay) * 1000);
    int blocks = answer && !strcmp(answer, "block");
    int locks = blocks && find(DRIVER, "one-lock");
    if (locks) driver_is_locked = 1;
    while (blocks || (driver_is_locked && !locks)) {
        usleep(200 * 1000);
        pthread_mutex_lock(&table_lock);
        refresh();
        pthread_mutex_unlock(&table_lock);
        answer = find_fault("answer", gpu, function);
        blocks = answer && !strcmp(answer, "block");
    }
    if (locks) driver_is_locked = 0;
    if (answer && !strcmp(answer, "crash")) raise(SIGKILL);
    return answer ? (nvmlReturn_t)atoi(answer) : NVML_SUCCESS;
}

static nvmlReturn_t status_of(const char *value) {
    if (!value) return NVML_ERROR_NOT_SUPPORTED;
    return *value == '!' ? (nvmlReturn_t)atoi(value + 1) : NVML_SUCCESS;
}

static int parse_numbers(const char *value, long long *numbers) {
    int count = 0;
    for (char *end; count < MAX_NUMBERS; value = end, count++) {
        numbers[count] = strtoll(value, &end, 0);
        if (end == value) break;
    }
    return count;
}

#define GPU ((int)(intptr_t)device - 1)
#define TRY(step) do { nvmlReturn_t status = (step); if (status) return status; } while (0)
/* Leaves the reading in `text` and its numbers in `n`, or returns why there is none. */
#define READ(gpu, ...) \
    TRY(enter(gpu, __func__)); \
    const char *text = find(gpu, __VA_ARGS__); \
    TRY(status_of(text)); \
    long long n[MAX_NUMBERS] = {0}; \
    int n_count __attribute__((unused)) = parse_numbers(text, n)
#define REQUIRE_VERSION(given, wanted) \
    if ((given) != (wanted)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH

#define NUMBER(name, type) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t device, type *out) { \
        READ(GPU, #name); \
        *out = (type)n[0]; \
        return NVML_SUCCESS; \
    }
#define NUMBER_OF(name, kind, type) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t device, kind which, type *out) { \
        READ(GPU, #name ":%d", (int)which); \
        *out = (type)n[0]; \
        return NVML_SUCCESS; \
    }
#define PAIR(name, type) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t device, type *current, type *pending) { \
        READ(GPU, #name); \
        *current = (type)n[0], *pending = (type)n[1]; \
        return NVML_SUCCESS; \
    }
#define COPY_TEXT \
    return (unsigned)snprintf(out, size, "%s", text) < size ? NVML_SUCCESS \
                                                            : NVML_ERROR_INSUFFICIENT_SIZE
#define TEXT(name) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t device, char *out, unsigned size) { \
        READ(GPU, #name); \
        COPY_TEXT; \
    }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return enter(DRIVER, __func__); }
nvmlReturn_t nvmlShutdown(void) { return enter(DRIVER, __func__); }
const char *nvmlErrorString(nvmlReturn_t result) { return "Unknown Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) {
    READ(DRIVER, "DriverVersion");
    COPY_TEXT;
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *out, unsigned size) {
    READ(DRIVER, "NVMLVersion");
    COPY_TEXT;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) {
    READ(DRIVER, "CudaDriverVersion");
    *out = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *out) {
    READ(DRIVER, "Count");
    *out = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    TRY(enter(index, __func__));
    if (!find(index, "PciInfo")) return NVML_ERROR_INVALID_ARGUMENT;
    *device = (nvmlDevice_t)(intptr_t)(index + 1);
    return NVML_SUCCESS;
}

static int event_pipe = -1;
static unsigned long long registered;

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *out) {
    TRY(enter(GPU, __func__));
    *out = nvmlEventTypeXidCriticalError;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    TRY(enter(DRIVER, __func__));
    char path[4096];
    snprintf(path, sizeof path, "%s.events", getenv("NVML_RIG_TABLE"));
    mkfifo(path, 0666);
    event_pipe = open(path, O_RDWR | O_CLOEXEC);
    *set = (nvmlEventSet_t)&event_pipe;
    return event_pipe < 0 ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    TRY(enter(GPU, __func__));
    if (types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    __atomic_or_fetch(&registered, 1ULL << GPU, __ATOMIC_SEQ_CST);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned ms) {
    struct pollfd waiting = {.fd = *(int *)set, .events = POLLIN};
    uint32_t event[2];
    do {
        if (poll(&waiting, 1, ms) < 1) return NVML_ERROR_TIMEOUT;
        if (read(waiting.fd, event, sizeof event) != sizeof event) return NVML_ERROR_UNKNOWN;
    } while (!(registered >> event[0] & 1));
    data->device = (nvmlDevice_t)(intptr_t)(event[0] + 1);
    data->eventType = nvmlEventTypeXidCriticalError, data->eventData = event[1];
    return NVML_SUCCESS;
}

TEXT(Name)
TEXT(UUID)
TEXT(Serial)
TEXT(BoardPartNumber)
TEXT(VbiosVersion)
NUMBER(ModuleId, unsigned)
NUMBER(MinorNumber, unsigned)
NUMBER(Architecture, nvmlDeviceArchitecture_t)
NUMBER(FanSpeed, unsigned)
NUMBER(PowerUsage, unsigned)
NUMBER(EnforcedPowerLimit, unsigned)
NUMBER(PowerManagementDefaultLimit, unsigned)
NUMBER(CurrentClocksEventReasons, unsigned long long)
NUMBER(CurrentClocksThrottleReasons, unsigned long long)
NUMBER(CurrPcieLinkGeneration, unsigned)
NUMBER(CurrPcieLinkWidth, unsigned)
NUMBER(MaxPcieLinkGeneration, unsigned)
NUMBER(GpuMaxPcieLinkGeneration, unsigned)
NUMBER(MaxPcieLinkWidth, unsigned)
NUMBER(PcieReplayCounter, unsigned)
NUMBER(PersistenceMode, nvmlEnableState_t)
NUMBER(RetiredPagesPendingStatus, nvmlEnableState_t)
NUMBER_OF(Temperature, nvmlTemperatureSensors_t, unsigned)
NUMBER_OF(TemperatureThreshold, nvmlTemperatureThresholds_t, unsigned)
NUMBER_OF(ClockInfo, nvmlClockType_t, unsigned)
NUMBER_OF(MaxClockInfo, nvmlClockType_t, unsigned)
NUMBER_OF(NvLinkState, unsigned, nvmlEnableState_t)
NUMBER_OF(NvLinkRemoteDeviceType, unsigned, nvmlIntNvLinkDeviceType_t)
PAIR(EccMode, nvmlEnableState_t)
PAIR(MigMode, unsigned)
/* Only the peers in the benchmarks ask for these. */
NUMBER(PowerManagementLimit, unsigned)
NUMBER_OF(PcieThroughput, nvmlPcieUtilCounter_t, unsigned)
PAIR(EncoderUtilization, unsigned)
PAIR(DecoderUtilization, unsigned)

static nvmlReturn_t fill_pci(nvmlPciInfo_t *pci, const long long *n) {
    *pci = (nvmlPciInfo_t){.domain = n[0], .bus = n[1], .device = n[2], .pciDeviceId = n[3]};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT,
             NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    READ(GPU, "PciInfo");
    return fill_pci(pci, n);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci) {
    READ(GPU, "NvLinkRemotePciInfo:%u", link);
    return fill_pci(pci, n);
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link,
                                             nvmlNvLinkErrorCounter_t counter,
                                             unsigned long long *out) {
    READ(GPU, "NvLinkErrorCounter:%u:%d", link, (int)counter);
    *out = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *out) {
    READ(GPU, "Temperature:%d", (int)out->sensorType);
    REQUIRE_VERSION(out->version, nvmlTemperature_v1);
    out->temperature = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *out) {
    READ(GPU, "MarginTemperature");
    REQUIRE_VERSION(out->version, nvmlMarginTemperature_v1);
    out->marginTemperature = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out) {
    READ(GPU, "UtilizationRates");
    *out = (nvmlUtilization_t){.gpu = n[0]};
    return NVML_SUCCESS;
}

/* MemoryInfo is total, used and reserved. The first version counts the reserve as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *out) {
    READ(GPU, "MemoryInfo");
    *out = (nvmlMemory_t){.total = n[0], .used = n[1] + n[2], .free = n[0] - n[1] - n[2]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
    READ(GPU, "MemoryInfo");
    REQUIRE_VERSION(out->version, nvmlMemory_v2);
    out->total = n[0], out->used = n[1], out->reserved = n[2], out->free = n[0] - n[1] - n[2];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *out) {
    READ(GPU, "BAR1MemoryInfo");
    *out = (nvmlBAR1Memory_t){.bar1Total = n[0], .bar1Free = n[0]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t error,
                                         nvmlEccCounterType_t counter, unsigned long long *out) {
    READ(GPU, "TotalEccErrors:%s:%s",
         error == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected" : "uncorrected",
         counter == NVML_VOLATILE_ECC ? "volatile" : "aggregate");
    *out = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *out) {
    READ(GPU, "SramThresholdExceeded");
    REQUIRE_VERSION(out->version, nvmlEccSramErrorStatus_v1);
    out->bThresholdExceeded = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable,
                                       unsigned *uncorrectable, unsigned *pending,
                                       unsigned *failed) {
    READ(GPU, "RemappedRows");
    *correctable = n[0], *uncorrectable = n[1], *pending = n[2], *failed = n[3];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause,
                                       unsigned *count, unsigned long long *addresses) {
    READ(GPU, "RetiredPages:%s",
         cause == NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR ? "double" : "single");
    unsigned room = *count;
    *count = n[0];
    return room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *out) {
    READ(GPU, "RepairStatus");
    REQUIRE_VERSION(out->version, nvmlRepairStatus_v1);
    out->bChannelRepairPending = n[0], out->bTpcRepairPending = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t *out) {
    READ(GPU, "UnrepairableMemory");
    out->bUnrepairableMemory = n[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) {
    READ(GPU, "InforomValid");
    return n[0] ? NVML_SUCCESS : NVML_ERROR_CORRUPTED_INFOROM;
}

/* Fabric is state, status, clique, health mask and health summary. */
#define FILL_FABRIC(out) (out)->state = n[0], (out)->status = n[1], (out)->cliqueId = n[2]

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *out) {
    READ(GPU, "Fabric");
    FILL_FABRIC(out);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *out) {
    READ(GPU, "Fabric");
    if (out->version == nvmlGpuFabricInfo_v2) {
        nvmlGpuFabricInfo_v2_t *older = (nvmlGpuFabricInfo_v2_t *)out;
        FILL_FABRIC(older), older->healthMask = n[3];
        return NVML_SUCCESS;
    }
    REQUIRE_VERSION(out->version, find(DRIVER, "no-fabric-v3") ? 0 : nvmlGpuFabricInfo_v3);
    FILL_FABRIC(out), out->healthMask = n[3], out->healthSummary = n[4];
    return NVML_SUCCESS;
}

/* A process list is pairs of pid and bytes. */
#define PROCESSES(name, version) \
    nvmlReturn_t nvmlDeviceGet##name##version(nvmlDevice_t device, unsigned *count, \
                                              nvmlProcessInfo_t *infos) { \
        READ(GPU, #name); \
        unsigned room = *count; \
        if (room < (*count = n_count / 2)) return NVML_ERROR_INSUFFICIENT_SIZE; \
        for (unsigned i = 0; i < *count; i++) \
            infos[i] = (nvmlProcessInfo_t){.pid = n[2 * i], .usedGpuMemory = n[2 * i + 1]}; \
        return NVML_SUCCESS; \
    }
PROCESSES(ComputeRunningProcesses, _v2)
PROCESSES(ComputeRunningProcesses, _v3)
PROCESSES(GraphicsRunningProcesses, _v2)
PROCESSES(GraphicsRunningProcesses, _v3)

/* The table names fields as nvml.h does, so a wrong id in the collector cannot go unnoticed. */
#define FIELD(name) {NVML_FI_DEV_##name, #name}
static const struct {
    unsigned id;
    const char *name;
} fields[] = {
    FIELD(ECC_CURRENT), FIELD(ECC_PENDING), FIELD(ECC_SBE_VOL_TOTAL), FIELD(ECC_DBE_VOL_TOTAL),
    FIELD(ECC_SBE_AGG_TOTAL), FIELD(ECC_DBE_AGG_TOTAL), FIELD(RETIRED_SBE), FIELD(RETIRED_DBE),
    FIELD(RETIRED_PENDING), FIELD(REMAPPED_COR), FIELD(REMAPPED_UNC), FIELD(REMAPPED_PENDING),
    FIELD(REMAPPED_FAILURE), FIELD(MEMORY_TEMP), FIELD(POWER_CURRENT_LIMIT),
    FIELD(POWER_DEFAULT_LIMIT), FIELD(PCIE_REPLAY_COUNTER), FIELD(GET_GPU_RECOVERY_ACTION),
    FIELD(NVLINK_LINK_COUNT), FIELD(NVLINK_SPEED_MBPS_COMMON), FIELD(NVLINK_GET_STATE),
    FIELD(NVSWITCH_CONNECTED_LINK_COUNT), FIELD(NVLINK_GET_SPEED),
    FIELD(NVLINK_THROUGHPUT_DATA_TX), FIELD(NVLINK_THROUGHPUT_DATA_RX),
    FIELD(NVLINK_REPLAY_ERROR_COUNT_TOTAL), FIELD(NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
    FIELD(NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL), FIELD(NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
    FIELD(NVLINK_ERROR_DL_REPLAY), FIELD(NVLINK_ERROR_DL_RECOVERY), FIELD(NVLINK_ERROR_DL_CRC),
    FIELD(NVLINK_COUNT_RCV_ERRORS), FIELD(NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS),
    FIELD(NVLINK_COUNT_LINK_RECOVERY_EVENTS), FIELD(NVLINK_COUNT_SYMBOL_ERRORS),
    FIELD(C2C_LINK_COUNT), FIELD(C2C_LINK_GET_STATUS), FIELD(C2C_LINK_GET_MAX_BW),
    FIELD(TEMPERATURE_SLOWDOWN_TLIMIT), FIELD(NVLINK_COUNT_XMIT_BYTES),
    FIELD(NVLINK_COUNT_RCV_BYTES),
};

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    TRY(enter(GPU, __func__));
    for (nvmlFieldValue_t *field = values; field < values + count; field++) {
        const char *text = NULL;
        for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
            if (fields[i].id == field->fieldId)
                text = find(GPU, "%s:%u", fields[i].name, field->scopeId);
        field->nvmlReturn = status_of(text);
        unsigned long long number = field->nvmlReturn ? 0 : strtoull(text, NULL, 0);
        /* The rest of the union is junk, so a reader must heed valueType. */
        memset(&field->value, field->nvmlReturn ? 0 : 0xAB, sizeof field->value);
        if (!field->nvmlReturn && *text == '-') {
            field->valueType = NVML_VALUE_TYPE_SIGNED_INT, field->value.siVal = (int)number;
        } else if (number >> 32) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, field->value.ullVal = number;
        } else {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT, field->value.uiVal = number;
        }
    }
    return NVML_SUCCESS;
}
