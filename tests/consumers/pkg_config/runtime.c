/* A C program that uses what a runtime needs: every operation, quantised weights and a monitor. It
 * writes metrics.txt and evidence into the current folder. */

#include <matcheck/c_api.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { kM = 4, kK = 32, kN = 24 };

static int failures = 0;
static matcheck_report report = MATCHECK_REPORT_INIT;

#define EXPECT(condition) \
  if (!(condition)) ++failures, printf("line %d is false after: %s\n", __LINE__, report.message)
#define EXPECT_MESSAGE(call, text) EXPECT((call) == MATCHECK_ERROR && strstr(report.message, text))

static float x[kM][kK];
static int8_t codes[kN][kK];
static float w[kN][kK];
static float y[kM][kN];
static const int64_t x_shape[] = {kM, kK};
static const int64_t w_shape[] = {kN, kK};
static const int64_t y_shape[] = {kM, kN};
static const matcheck_tensor input = MATCHECK_TENSOR_INIT(x, MATCHECK_F32, 2, x_shape);
static const matcheck_tensor weight = MATCHECK_TENSOR_INIT(w, MATCHECK_F32, 2, w_shape);
static const matcheck_tensor output = MATCHECK_TENSOR_INIT(y, MATCHECK_F32, 2, y_shape);

/* Every sum is exact. */
static void run_layer(void* unused) {
  (void)unused;
  memset(y, 0, sizeof(y));
  for (int i = 0; i < kM * kN * kK; ++i) {
    const int m = i / (kN * kK), n = i / kK % kN, k = i % kK;
    x[m][k] = (float)((m * 5 + k * k) % 7 - 3);
    codes[n][k] = (int8_t)((n * n + k * 3) % 16);
    w[n][k] = (float)(codes[n][k] - 8) / 2;
    y[m][n] += x[m][k] * w[n][k];
  }
}

static int tells_right_from_wrong(const matcheck_operation* operation, const matcheck_tensor* c) {
  const matcheck_verdict right = matcheck_verify(operation, c, NULL, NULL, &report);
  if (right != MATCHECK_PASS) return 0;
  y[0][1] += 50;
  const matcheck_verdict wrong = matcheck_verify(operation, c, NULL, NULL, &report);
  y[0][1] -= 50;
  return wrong == MATCHECK_FAIL && report.finding_count == 1;
}

static void test_diagnosis(void) {
  const matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &input, &weight);
  matcheck_diagnosis diagnosis = MATCHECK_DIAGNOSIS_INIT;
  for (int i = 0; i < kM * kN; ++i) y[i / kN][i % kN] *= 3;
  EXPECT(matcheck_diagnose(&layer, &output, NULL, NULL, &diagnosis, &report) == MATCHECK_FAIL);
  EXPECT(strcmp(diagnosis.cause, "uniform_scale") == 0 && diagnosis.wrong_elements > kN);
  EXPECT(strstr(diagnosis.text, "cause: a uniform scale of 3\n") == diagnosis.text);
  run_layer(NULL);
  EXPECT(matcheck_diagnose(&layer, &output, NULL, NULL, &diagnosis, &report) == MATCHECK_PASS);
  EXPECT(diagnosis.cause[0] == 0 && diagnosis.text[0] == 0);
  EXPECT_MESSAGE(matcheck_diagnose(&layer, &output, NULL, NULL, NULL, &report),
                 "diagnosis is null");

  matcheck_operation detached = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &input, NULL);
  matcheck_weights* prepared = NULL;
  EXPECT(matcheck_prepare(MATCHECK_LINEAR, &weight, NULL, NULL, &prepared, NULL) == MATCHECK_PASS);
  matcheck_weights_detach(prepared);
  detached.weights = prepared;
  y[0][0] += 50;
  EXPECT(matcheck_diagnose(&detached, &output, NULL, NULL, &diagnosis, &report) == MATCHECK_FAIL);
  EXPECT(diagnosis.text[0] == 0);
  matcheck_weights_destroy(prepared);
}

static void decode(const void* blocks, float* values, int64_t elements, const void* state) {
  for (int64_t i = 0; i < elements; ++i)
    values[i] = (float)(((const int8_t*)blocks)[i] - 8) * *(const float*)state;
}

static void test_quantized_weights(void) {
  const float half = 0.5F;
  const int64_t one[] = {1, 1};
  const matcheck_tensor scales = MATCHECK_TENSOR_INIT(&half, MATCHECK_F32, 2, one);
  uint8_t packed[kN][kK / 2];
  matcheck_quantization quantization = MATCHECK_QUANTIZATION_INIT;
  matcheck_tensor b = MATCHECK_TENSOR_INIT(packed, MATCHECK_U4, 2, w_shape);
  const matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &input, &b);
  for (int n = 0; n < kN; ++n) {
    for (int k = 0; k < kK; k += 2)
      packed[n][k / 2] = (uint8_t)(16 * codes[n][k] + codes[n][k + 1]);
  }
  quantization.scales = &scales;
  quantization.zero_point = 8;
  b.quantization = &quantization;
  b.high_nibble_first = 1;
  EXPECT(tells_right_from_wrong(&layer, &output));
  EXPECT_MESSAGE(matcheck_compare(&b, &b, NULL, NULL, &report), "output is quantised");

  b.data = codes;
  b.dtype = MATCHECK_U8;
  quantization.decode = decode;
  quantization.state = &half;
  quantization.block_elements = quantization.block_bytes = 16;
  EXPECT(tells_right_from_wrong(&layer, &output));
}

/* The layer is also one expert, and a convolution along its rows with a filter of width 1. */
static void test_other_operations(void) {
  const int32_t end = kM;
  const int64_t one[] = {1};
  const int64_t stack_shape[] = {1, kK, kN}, stack_strides[] = {0, 1, kK};
  const matcheck_tensor offsets = MATCHECK_TENSOR_INIT(&end, MATCHECK_I32, 1, one);
  matcheck_tensor stack = MATCHECK_TENSOR_INIT(w, MATCHECK_F32, 3, stack_shape);
  matcheck_operation experts = MATCHECK_OPERATION_INIT(MATCHECK_GROUPED_MM, &input, &stack);
  stack.strides = stack_strides;
  EXPECT_MESSAGE(matcheck_verify(&experts, &output, NULL, NULL, &report), "offsets is null");
  experts.offsets = &offsets;
  EXPECT(tells_right_from_wrong(&experts, &output));

  const int64_t shapes[][3] = {{kM, kK, 1}, {kN, kK, 1}, {kM, kN, 1}};
  const matcheck_tensor images = MATCHECK_TENSOR_INIT(x, MATCHECK_F32, 3, shapes[0]);
  const matcheck_tensor filters = MATCHECK_TENSOR_INIT(w, MATCHECK_F32, 3, shapes[1]);
  const matcheck_tensor maps = MATCHECK_TENSOR_INIT(y, MATCHECK_F32, 3, shapes[2]);
  matcheck_convolution layout = MATCHECK_CONVOLUTION_INIT(1);
  matcheck_operation convolution = MATCHECK_OPERATION_INIT(MATCHECK_CONVOLUTION, &images, NULL);
  matcheck_weights* prepared = NULL;
  EXPECT(matcheck_prepare_convolution(&filters, &layout, NULL, NULL, &prepared, &report) ==
         MATCHECK_PASS);
  convolution.weights = prepared;
  convolution.convolution = &layout;
  EXPECT(tells_right_from_wrong(&convolution, &maps));
  layout.padding[0] = 1;
  EXPECT_MESSAGE(matcheck_check_args(&convolution, &maps, &report), "[4, 24, 3]");
  matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &input, NULL);
  layer.weights = prepared;
  EXPECT_MESSAGE(matcheck_verify(&layer, &output, NULL, NULL, &report),
                 "from matcheck_prepare_convolution; expected weights from matcheck_prepare(");
  matcheck_weights_destroy(prepared);

  const matcheck_step steps[] = {{NULL, MATCHECK_RELU}};
  layer.weights = NULL;
  layer.b = &weight;
  layer.steps = steps;
  layer.step_count = 1;
  EXPECT(matcheck_verify(&layer, &output, NULL, NULL, &report) == MATCHECK_FAIL);
  for (int i = 0; i < kM * kN; ++i) y[i / kN][i % kN] = fmaxf(y[i / kN][i % kN], 0);
  EXPECT(tells_right_from_wrong(&layer, &output));
}

/* A query that sees only its own key gets that key's value. */
static void test_attention(void) {
  const int64_t window[] = {0, 0};
  const matcheck_tensor value = MATCHECK_TENSOR_INIT(w, MATCHECK_F32, 2, y_shape);
  matcheck_attention options = MATCHECK_ATTENTION_INIT;
  matcheck_operation attention = MATCHECK_OPERATION_INIT(MATCHECK_ATTENTION, &input, &input);
  memcpy(y, w, sizeof(y));
  attention.value = &value;
  attention.attention = &options;
  options.window = window;
  EXPECT(tells_right_from_wrong(&attention, &output));
  attention.kind = MATCHECK_MM;
  EXPECT_MESSAGE(matcheck_verify(&attention, &output, NULL, NULL, &report), "mm has a value");
}

static void test_expectation_and_older_structs(void) {
  matcheck_tensor a = input;
  matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &a, &weight);
  matcheck_options options = MATCHECK_OPTIONS_INIT;
  matcheck_expectation* expectation = NULL;
  a.device = MATCHECK_CUDA;
  EXPECT_MESSAGE(matcheck_asum(&a, NULL, &options.row_share, &report), "matcheck_cuda_context");
  /* The first release's structs end before these fields. */
  layer.step_count = -1;
  options.row_share = 7;
  a.struct_size = offsetof(matcheck_tensor, quantization);
  layer.struct_size = offsetof(matcheck_operation, offsets);
  options.struct_size = offsetof(matcheck_options, row_share);
  EXPECT(matcheck_expect(&layer, &options, NULL, &expectation, &report) == MATCHECK_PASS);
  memset(x, 0, sizeof(x));
  EXPECT(matcheck_verify_expectation(expectation, &output, &options, NULL, &report) ==
         MATCHECK_PASS);
  y[2][2] += 50;
  EXPECT(matcheck_verify_expectation(expectation, &output, NULL, NULL, &report) == MATCHECK_FAIL);
  options.arithmetic = "TF32";
  EXPECT_MESSAGE(matcheck_verify(&layer, &output, &options, NULL, &report), " arithmetic: unknown");
  options.arithmetic = NULL;
  options.exhaustive = 1;
  EXPECT_MESSAGE(matcheck_verify_expectation(expectation, &output, &options, NULL, &report),
                 "exhaustive is set");
  matcheck_expectation_destroy(expectation);
}

static void note(const matcheck_inspection* seen, void* log) {
  char* const end = (char*)log + strlen(log);
  sprintf(end, "%d%d%d%d ", seen->report->verdict, seen->culprit, seen->recurrence,
          strstr(seen->evidence, ".safetensors") != NULL);
}

static void test_monitor(void) {
  static char text[8192];
  matcheck_monitor_options options = MATCHECK_MONITOR_OPTIONS_INIT;
  matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, NULL, &weight);
  matcheck_totals totals = MATCHECK_TOTALS_INIT;
  matcheck_monitor* monitor = NULL;
  matcheck_layer* up = NULL;
  matcheck_layer* other = NULL;
  options.rate = 2;
  EXPECT_MESSAGE(matcheck_monitor_create(&options, &monitor, &report), "matcheck_monitor: rate");
  options.rate = 0.01;
  options.checks_after_failure = 2;
  options.evidence_directory = "evidence";
  options.on_problem = options.before_rerun = note;
  options.state = text;
  EXPECT(matcheck_monitor_create(&options, &monitor, &report) == MATCHECK_PASS);
  EXPECT(matcheck_monitor_add(monitor, "up", &layer, NULL, &up, &report) == MATCHECK_PASS);
  EXPECT(matcheck_monitor_add(monitor, "a\"} 1\n\\\r\x1b \xc3\xa9\xff", NULL, NULL, &other, NULL) ==
         MATCHECK_PASS);
  layer.a = &input;
  layer.b = NULL;
  y[1][1] = NAN;
  EXPECT(matcheck_monitor_check(monitor, up, &layer, &output, run_layer, NULL, NULL, &report) ==
         MATCHECK_FAIL);
  EXPECT(matcheck_monitor_enqueue(monitor, up, &input, NULL, &output, NULL, NULL) == MATCHECK_PASS);
  x[0][0] = NAN;
  EXPECT(matcheck_monitor_check(monitor, up, &layer, &output, NULL, NULL, NULL, &report) ==
         MATCHECK_INCONCLUSIVE);
  EXPECT(matcheck_monitor_check(monitor, up, &layer, &output, NULL, NULL, NULL, &report) ==
         MATCHECK_SKIPPED);
  EXPECT(strcmp(text, "1201 1211 2000 ") == 0);
  EXPECT_MESSAGE(matcheck_monitor_check(monitor, other, &layer, &output, NULL, NULL, NULL, &report),
                 "b is null");

  matcheck_monitor_count_work(monitor, other, 4 * kM * kK * kN, "no check");
  EXPECT(matcheck_monitor_totals(monitor, &totals, &report) == MATCHECK_PASS);
  EXPECT(totals.checked == 3 && totals.skipped == 1 && totals.coverage == 0.5);
  EXPECT(matcheck_monitor_to_json(monitor, text, 4) > 100 && strcmp(text, "{\"l") == 0);
  EXPECT(matcheck_monitor_to_prometheus(monitor, text, sizeof(text)) < sizeof(text));
  EXPECT(strstr(text, "matcheck_failed_total{layer=\"up\"} 1\n"));
  FILE* const metrics = fopen("metrics.txt", "w");
  EXPECT(metrics != NULL && fputs(text, metrics) >= 0 && fclose(metrics) == 0);
  matcheck_monitor_destroy(monitor);
}

static void test_monitors_errors_and_batches(void) {
  static char text[1024];
  const int64_t shapes[][3] = {{1, kM, kK}, {1, kK, kN}, {1, kM, kN}}, strides[] = {0, 1, kK};
  const matcheck_tensor a = MATCHECK_TENSOR_INIT(x, MATCHECK_F32, 3, shapes[0]);
  matcheck_tensor b = MATCHECK_TENSOR_INIT(w, MATCHECK_F32, 3, shapes[1]);
  const matcheck_tensor c = MATCHECK_TENSOR_INIT(y, MATCHECK_F32, 3, shapes[2]);
  const matcheck_operation batch = MATCHECK_OPERATION_INIT(MATCHECK_BMM, &a, &b);
  matcheck_operation layer = MATCHECK_OPERATION_INIT(MATCHECK_LINEAR, &input, &weight);
  matcheck_monitor_options options = MATCHECK_MONITOR_OPTIONS_INIT;
  matcheck_totals totals = MATCHECK_TOTALS_INIT;
  matcheck_monitor* monitor = NULL;
  matcheck_layer* up = NULL;
  b.strides = strides;
  options.on_problem = note;
  options.state = text;
  EXPECT(matcheck_monitor_create(&options, &monitor, &report) == MATCHECK_PASS);
  EXPECT(matcheck_monitor_add(monitor, "scores", &batch, NULL, &up, &report) == MATCHECK_PASS);
  EXPECT(matcheck_monitor_check(monitor, up, &batch, &c, NULL, NULL, NULL, &report) ==
         MATCHECK_PASS);
  y[0][0] += 50;
  EXPECT(matcheck_monitor_check(monitor, up, &batch, &c, NULL, NULL, NULL, &report) ==
         MATCHECK_FAIL);

  EXPECT(matcheck_monitor_add(monitor, "prepare_mm", &layer, NULL, &up, &report) == MATCHECK_PASS);
  matcheck_monitor_check(monitor, NULL, &layer, &output, NULL, NULL, NULL, NULL);
  matcheck_monitor_check(monitor, up, &layer, NULL, NULL, NULL, NULL, NULL);
  matcheck_monitor_enqueue(monitor, up, NULL, NULL, &output, NULL, NULL);
  layer.kind = MATCHECK_MM;
  matcheck_monitor_check(monitor, up, &layer, &output, NULL, NULL, NULL, NULL);
  EXPECT(strcmp(text, "1200 3000 3000 3000 3000 ") == 0);
  EXPECT(matcheck_monitor_totals(monitor, &totals, NULL) == MATCHECK_PASS && totals.errors == 3);
  matcheck_monitor_to_json(monitor, text, sizeof(text));
  EXPECT(strstr(text, "\"prepare_mm\"") && strstr(text, "from matcheck_prepare(MATCHECK_MM)"));
  matcheck_monitor_destroy(monitor);
}

static void test_bias_and_older_reports(void) {
  static const float cut[] = {1, -3};
  static const double exact[] = {1 + 0x1p-24, -3 - 0x1p-23};
  static const int64_t shape[] = {2};
  const matcheck_tensor got = MATCHECK_TENSOR_INIT(cut, MATCHECK_F32, 1, shape);
  const matcheck_tensor expected = MATCHECK_TENSOR_INIT(exact, MATCHECK_F64, 1, shape);
  const double most = 0.1;
  matcheck_compare_options options = MATCHECK_COMPARE_OPTIONS_INIT;
  options.allow_wider_reference = 1;
  options.max_bias_ulps = &most;
  EXPECT(matcheck_compare(&got, &expected, &options, NULL, &report) == MATCHECK_FAIL);
  EXPECT(report.bias_ulps == 0.5);

  matcheck_report older = MATCHECK_REPORT_INIT;
  older.struct_size = offsetof(matcheck_report, bias_ulps);
  older.bias_ulps = 7;
  options.struct_size = offsetof(matcheck_compare_options, max_bias_ulps);
  EXPECT(matcheck_compare(&got, &expected, &options, NULL, &older) == MATCHECK_PASS);
  EXPECT(older.relative_error > 0 && older.bias_ulps == 7);
}

int main(void) {
  void (*const tests[])(void) = {test_diagnosis,
                                 test_quantized_weights,
                                 test_other_operations,
                                 test_attention,
                                 test_expectation_and_older_structs,
                                 test_monitor,
                                 test_monitors_errors_and_batches,
                                 test_bias_and_older_reports};
  for (size_t index = 0; index < sizeof(tests) / sizeof(tests[0]); ++index) {
    run_layer(NULL);
    tests[index]();
  }
  return failures != 0;
}
