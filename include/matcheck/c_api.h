/* The C interface to matcheck. It needs C99.
 *
 * Every struct starts with its own size, which serves as its version: later releases only add
 * fields at the end, and read or write no more than that size. Start each from its _INIT macro.
 * Options, contexts and reports may be null. The C++ headers describe each check in full. */

#ifndef MATCHECK_C_API_H
#define MATCHECK_C_API_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MATCHECK_MAX_RANK 8
#define MATCHECK_MAX_FINDINGS 8
#define MATCHECK_MESSAGE_BYTES 1024

/* What every check returns. Calls that give no verdict return MATCHECK_PASS or MATCHECK_ERROR. */
typedef enum matcheck_verdict {
  MATCHECK_PASS,
  MATCHECK_FAIL,
  MATCHECK_INCONCLUSIVE,
  MATCHECK_ERROR
} matcheck_verdict;

enum matcheck_dtype {
  MATCHECK_F64,
  MATCHECK_F32,
  MATCHECK_F16,
  MATCHECK_BF16,
  MATCHECK_F8E4M3FN,
  MATCHECK_F8E5M2,
  MATCHECK_I8,
  MATCHECK_U8,
  MATCHECK_I16,
  MATCHECK_I32,
  MATCHECK_I64,
  MATCHECK_BOOL,
  MATCHECK_COMPLEX64,
  MATCHECK_COMPLEX128,
  MATCHECK_F8E4M3FNUZ,
  MATCHECK_F8E5M2FNUZ,
  /* Only for quantised tensors and their parts. Shapes and strides count codes. */
  MATCHECK_I4 = 64,
  MATCHECK_U4,
  MATCHECK_F4E2M1,
  MATCHECK_F8E8M0
};

enum matcheck_operation_kind {
  MATCHECK_MM,
  MATCHECK_BMM,
  MATCHECK_MATMUL,
  MATCHECK_ADDMM,
  MATCHECK_BADDBMM,
  MATCHECK_LINEAR,
  MATCHECK_GROUPED_MM,
  MATCHECK_CONVOLUTION,
  MATCHECK_ATTENTION
};

enum matcheck_activation { MATCHECK_RELU, MATCHECK_GELU, MATCHECK_GELU_TANH, MATCHECK_SILU };

enum matcheck_device { MATCHECK_CPU, MATCHECK_CUDA, MATCHECK_OPENCL, MATCHECK_ASCEND };

enum matcheck_status_code {
  MATCHECK_OK,
  MATCHECK_INVALID_ARGUMENT,
  MATCHECK_UNSUPPORTED,
  MATCHECK_OUT_OF_MEMORY,
  MATCHECK_DEVICE_ERROR
};

enum matcheck_finding_kind {
  MATCHECK_ELEMENT,
  MATCHECK_CHECKSUM,
  MATCHECK_OPERAND_CHANGED,
  MATCHECK_ROUNDED_INPUTS
};

/* Scratch memory, for one thread at a time. With one, a passing check allocates nothing. */
typedef struct matcheck_context matcheck_context;
/* A borrowed weight matrix with its checksums. Threads may share it. */
typedef struct matcheck_weights matcheck_weights;
/* The checksums that an output must have. It refers to no operand. */
typedef struct matcheck_expectation matcheck_expectation;
/* Leaves checking on for every layer of a model. Threads may share it. */
typedef struct matcheck_monitor matcheck_monitor;
/* Valid while its monitor lives. */
typedef struct matcheck_layer matcheck_layer;

typedef struct matcheck_tensor {
  size_t struct_size;
  const void* data;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /* In elements. Null means contiguous and row-major. */
  const int64_t* strides;
  /* For a factor, weights to prepare or a requantised output: `data` then holds codes. */
  const struct matcheck_quantization* quantization;
  int64_t offset_bytes;
  /* On OpenCL, `data` is a cl_mem. A device's tensors need its context. */
  int32_t device;
  int32_t device_index;
  int32_t high_nibble_first;
} matcheck_tensor;
#define MATCHECK_TENSOR_INIT(data, dtype, rank, shape) \
  { sizeof(matcheck_tensor), (data), (dtype), (rank), (shape), NULL, NULL, 0, MATCHECK_CPU, 0, 0 }

/* An element is `(code - zero_point) * scale + offset`. */
typedef struct matcheck_quantization {
  size_t struct_size;
  /* Each has the codes' rank and an entry for each block. Null leaves it to the number below. */
  const matcheck_tensor* scales;
  const matcheck_tensor* zero_points;
  const matcheck_tensor* offsets;
  double scale;
  double zero_point;
  double offset;
  /* A block's extents. Needed only if the last block along an axis is incomplete. */
  const int64_t* block;
  /* If set, the fields above are ignored, and the tensor has blocks of your own format along its
   * last axis. Its dtype is then MATCHECK_U8, and its strides count bytes. */
  void (*decode)(const void* blocks, float* values, int64_t elements, const void* state);
  const void* state;
  int64_t block_elements;
  int64_t block_bytes;
  int32_t has_offsets;
} matcheck_quantization;
#define MATCHECK_QUANTIZATION_INIT \
  { sizeof(matcheck_quantization), NULL, NULL, NULL, 1.0, 0.0, 0.0, NULL, NULL, NULL, 0, 0, 1 }

/* Null leaves a value unset. */
typedef struct matcheck_attention {
  size_t struct_size;
  int32_t is_causal;
  /* If not 0, the last query is level with the last key. */
  int32_t bottom_right;
  const double* scale;
  /* Two numbers: the keys that are visible before and after the aligned one. */
  const int64_t* window;
  const double* softcap;
  const matcheck_tensor* sinks;
} matcheck_attention;
#define MATCHECK_ATTENTION_INIT \
  { sizeof(matcheck_attention), 0, 0, NULL, NULL, NULL, NULL }

/* As in PyTorch. The first `dimensions` entries of each array count. */
typedef struct matcheck_convolution {
  size_t struct_size;
  int32_t dimensions;
  int32_t transposed;
  int64_t groups;
  int64_t stride[3];
  int64_t padding[3];
  int64_t dilation[3];
  int64_t output_padding[3];
} matcheck_convolution;
#define MATCHECK_CONVOLUTION_INIT(dimensions)                                                      \
  {                                                                                                \
    sizeof(matcheck_convolution), (dimensions), 0, 1, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, { 0, 0, 0 } \
  }

/* Multiplies the result by factors or, if they are null, activates it. It never grows. */
typedef struct matcheck_step {
  const matcheck_tensor* factors;
  int32_t activation;
} matcheck_step;

/* Set either `b` or `weights`. Only addmm, baddbmm, linear and convolution take a bias, and only
 * the first two an alpha or a beta other than 1. For attention, `a`, `b` and `bias` are the query,
 * the key and the mask. */
typedef struct matcheck_operation {
  size_t struct_size;
  int32_t kind;
  const matcheck_tensor* a;
  const matcheck_tensor* b;
  const matcheck_weights* weights;
  const matcheck_tensor* bias;
  double alpha;
  double beta;
  /* For grouped_mm: the end of each expert's rows. */
  const matcheck_tensor* offsets;
  const matcheck_tensor* value;
  const matcheck_attention* attention;
  const matcheck_convolution* convolution;
  /* Up to 4 things that are done to the result, in order. */
  const matcheck_step* steps;
  int32_t step_count;
} matcheck_operation;
#define MATCHECK_OPERATION_INIT(kind, a, b)                                                     \
  {                                                                                             \
    sizeof(matcheck_operation), (kind), (a), (b), NULL, NULL, 1.0, 1.0, NULL, NULL, NULL, NULL, \
        NULL, 0                                                                                 \
  }

/* Preparing and expecting read only `groups` and `seed`. */
typedef struct matcheck_options {
  size_t struct_size;
  /* Presets joined by "+", such as "tf32+reduced_split_k". Null means the device's usual. */
  const char* arithmetic;
  /* 0 means the default, which is mostly 8. */
  int32_t groups;
  /* If not 0: recompute every element, and allow the worst case of any order of summation. */
  int32_t exhaustive;
  int32_t worst_case;
  uint64_t seed;
  /* The share of the rows that is checked; 0 means all. */
  double row_share;
} matcheck_options;
#define MATCHECK_OPTIONS_INIT \
  { sizeof(matcheck_options), NULL, 0, 0, 0, 1, 0 }

/* Null leaves a value unset. */
typedef struct matcheck_compare_options {
  size_t struct_size;
  const double* tol;
  const double* rtol;
  const double* atol;
  const double* mask_value;
  int32_t allow_wider_reference;
  const double* max_bias_ulps;
} matcheck_compare_options;
#define MATCHECK_COMPARE_OPTIONS_INIT \
  { sizeof(matcheck_compare_options), NULL, NULL, NULL, NULL, 0, NULL }

/* It is part of a report, and so never grows. */
typedef struct matcheck_finding {
  int32_t kind;
  int32_t rank;
  int64_t index[MATCHECK_MAX_RANK];
  double got;
  double expected;
  double allowed;
} matcheck_finding;

typedef struct matcheck_report {
  size_t struct_size;
  int32_t verdict;
  int32_t status_code;
  /* All findings, of which the first few are listed. A comparison lists its worst element. */
  int64_t finding_count;
  matcheck_finding findings[MATCHECK_MAX_FINDINGS];
  /* From matcheck_verify. */
  double detectable_error;
  double output_rms;
  double margin;
  /* From matcheck_compare. */
  double relative_error;
  double smallest_tol;
  /* Text for a log, cut to fit. It is empty on a pass. */
  char message[MATCHECK_MESSAGE_BYTES];
  /* From matcheck_compare: the mean error toward zero, in last places of the output. */
  double bias_ulps;
} matcheck_report;
#define MATCHECK_REPORT_INIT \
  { sizeof(matcheck_report), MATCHECK_ERROR, 0, 0, {{0, 0, {0}, 0, 0, 0}}, 0, 0, 0, 0, 0, {0}, 0 }

/* The names have static storage. They are empty for what is not known, and never null. */
typedef struct matcheck_diagnosis {
  size_t struct_size;
  /* As in Python and JSON, such as "truncated_output" and "tile". */
  const char* cause;
  const char* place;
  /* For the cause "arithmetic": what `matcheck_options.arithmetic` takes to allow it. */
  const char* preset;
  int64_t wrong_elements;
  /* The cause, the count and a map of the errors. */
  char text[2 * MATCHECK_MESSAGE_BYTES];
} matcheck_diagnosis;
#define MATCHECK_DIAGNOSIS_INIT                      \
  {                                                  \
    sizeof(matcheck_diagnosis), "", "", "", 0, { 0 } \
  }

/* What became of a monitor's call, besides the verdicts. */
enum matcheck_outcome { MATCHECK_SKIPPED = 4, MATCHECK_QUEUED };
enum matcheck_culprit {
  MATCHECK_CULPRIT_UNKNOWN,
  MATCHECK_CULPRIT_WEIGHTS,
  MATCHECK_CULPRIT_COMPUTATION
};
enum matcheck_recurrence { MATCHECK_RECURRENCE_UNKNOWN, MATCHECK_TRANSIENT, MATCHECK_REPEATABLE };

/* Valid during the callback. No pointer is null. */
typedef struct matcheck_inspection {
  size_t struct_size;
  const char* layer;
  const matcheck_report* report;
  int32_t culprit;
  int32_t recurrence;
  /* The path of a failure's evidence, or why there is none. */
  const char* evidence;
  const char* evidence_error;
} matcheck_inspection;
typedef void (*matcheck_callback)(const matcheck_inspection* inspection, void* state);

typedef struct matcheck_monitor_options {
  size_t struct_size;
  const matcheck_options* verify;
  double rate;
  /* 0 means none. */
  double overhead_budget;
  int64_t checks_after_failure;
  int32_t probes;
  int32_t ring_rows;
  const char* evidence_directory;
  int64_t max_evidence_files;
  int64_t max_evidence_bytes;
  /* For each check that fails, is inconclusive or ends in an error. */
  matcheck_callback on_problem;
  /* Ahead of a rerun, while the output is still wrong. */
  matcheck_callback before_rerun;
  void* state;
} matcheck_monitor_options;
#define MATCHECK_MONITOR_OPTIONS_INIT                                                          \
  {                                                                                            \
    sizeof(matcheck_monitor_options), NULL, 1.0, 0.0, 10000, 1, 8, NULL, 16, INT64_C(4) << 30, \
        NULL, NULL, NULL                                                                       \
  }

typedef struct matcheck_totals {
  size_t struct_size;
  int64_t checked;
  int64_t skipped;
  int64_t failed;
  int64_t inconclusive;
  int64_t errors;
  double multiply_adds;
  double unchecked_multiply_adds;
  double coverage;
  double seconds;
} matcheck_totals;
#define MATCHECK_TOTALS_INIT \
  { sizeof(matcheck_totals), 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Returns null if there is no memory. */
matcheck_context* matcheck_context_create(void);
void matcheck_context_destroy(matcheck_context* context);

/* Each lies in its device's library, such as matcheck::cuda. They take a cudaStream_t, a
 * cl_command_queue and an aclrtStream. On an error `*context` is null. */
matcheck_verdict matcheck_cuda_context(int32_t device, void* stream, matcheck_context** context,
                                       matcheck_report* report);
matcheck_verdict matcheck_opencl_context(void* queue, matcheck_context** context,
                                         matcheck_report* report);
matcheck_verdict matcheck_ascend_context(void* stream, matcheck_context** context,
                                         matcheck_report* report);

/* Prepares `tensor` as the right-hand factor of operations of this kind. On an error `*weights` is
 * null. */
matcheck_verdict matcheck_prepare(int32_t kind, const matcheck_tensor* tensor,
                                  const matcheck_options* options, matcheck_context* context,
                                  matcheck_weights** weights, matcheck_report* report);
matcheck_verdict matcheck_prepare_convolution(const matcheck_tensor* tensor,
                                              const matcheck_convolution* convolution,
                                              const matcheck_options* options,
                                              matcheck_context* context, matcheck_weights** weights,
                                              matcheck_report* report);
/* Lets go of the matrix; later checks judge by checksum alone. */
void matcheck_weights_detach(matcheck_weights* weights);
void matcheck_weights_destroy(matcheck_weights* weights);

matcheck_verdict matcheck_verify(const matcheck_operation* operation, const matcheck_tensor* output,
                                 const matcheck_options* options, matcheck_context* context,
                                 matcheck_report* report);

/* Verifies a plain product or attention as above and, if it fails, looks for the cause by replaying
 * mistakes. The verdict is that of matcheck_verify. The diagnosis is empty without a failure, or if
 * none can be made, as for another operation or with detached weights. */
matcheck_verdict matcheck_diagnose(const matcheck_operation* operation,
                                   const matcheck_tensor* output, const matcheck_options* options,
                                   matcheck_context* context, matcheck_diagnosis* diagnosis,
                                   matcheck_report* report);

/* Call it before a kernel that may overwrite its operands. On an error `*expectation` is null. */
matcheck_verdict matcheck_expect(const matcheck_operation* operation,
                                 const matcheck_options* options, matcheck_context* context,
                                 matcheck_expectation** expectation, matcheck_report* report);
matcheck_verdict matcheck_verify_expectation(const matcheck_expectation* expectation,
                                             const matcheck_tensor* output,
                                             const matcheck_options* options,
                                             matcheck_context* context, matcheck_report* report);
void matcheck_expectation_destroy(matcheck_expectation* expectation);

matcheck_verdict matcheck_check_args(const matcheck_operation* operation,
                                     const matcheck_tensor* output, matcheck_report* report);

matcheck_verdict matcheck_compare(const matcheck_tensor* output, const matcheck_tensor* reference,
                                  const matcheck_compare_options* options,
                                  matcheck_context* context, matcheck_report* report);

/* On an error `*sum` is left as it was. */
matcheck_verdict matcheck_asum(const matcheck_tensor* x, matcheck_context* context, double* sum,
                               matcheck_report* report);

/* On an error `*monitor` is null. */
matcheck_verdict matcheck_monitor_create(const matcheck_monitor_options* options,
                                         matcheck_monitor** monitor, matcheck_report* report);
void matcheck_monitor_destroy(matcheck_monitor* monitor);

/* Prepares the operation's `b` as the layer's weights, which it borrows; `a` may be null. With
 * attention, a batch of matrices for `b` or a null operation the layer has none. On an error
 * `*layer` is null. */
matcheck_verdict matcheck_monitor_add(matcheck_monitor* monitor, const char* name,
                                      const matcheck_operation* operation,
                                      matcheck_context* context, matcheck_layer** layer,
                                      matcheck_report* report);

/* Returns a verdict or MATCHECK_SKIPPED. The layer's weights stand in for the operation's `b`,
 * which may be null. Unless `rerun` is null, a failure calls it to run the kernel again. */
int32_t matcheck_monitor_check(matcheck_monitor* monitor, matcheck_layer* layer,
                               const matcheck_operation* operation, const matcheck_tensor* output,
                               void (*rerun)(void* state), void* state, matcheck_context* context,
                               matcheck_report* report);

/* Checks `input` times the layer's weights, plus a bias unless that is null. On a device it only
 * notes the call and returns MATCHECK_QUEUED; the tensors must then stay as they are until the
 * next submit or poll. */
int32_t matcheck_monitor_enqueue(matcheck_monitor* monitor, matcheck_layer* layer,
                                 const matcheck_tensor* input, const matcheck_tensor* bias,
                                 const matcheck_tensor* output, matcheck_context* context,
                                 matcheck_report* report);
matcheck_verdict matcheck_monitor_submit(matcheck_monitor* monitor, matcheck_context* context,
                                         matcheck_report* report);
/* Submits, and counts the calls that the device has finished, or all of them if it `waits`. Of
 * those it reports the first failure, or else the first that did not pass; `on_problem` gets all.
 */
matcheck_verdict matcheck_monitor_poll(matcheck_monitor* monitor, int32_t waits,
                                       matcheck_context* context, matcheck_report* report);

/* Counts a call that the monitor is not shown toward coverage; with a reason, as unchecked. */
void matcheck_monitor_count_work(matcheck_monitor* monitor, matcheck_layer* layer,
                                 double multiply_adds, const char* unchecked_reason);
matcheck_verdict matcheck_monitor_totals(const matcheck_monitor* monitor, matcheck_totals* totals,
                                         matcheck_report* report);
/* As snprintf, these write what fits and return the length of the whole text. */
size_t matcheck_monitor_to_json(const matcheck_monitor* monitor, char* buffer, size_t size);
size_t matcheck_monitor_to_prometheus(const matcheck_monitor* monitor, char* buffer, size_t size);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
