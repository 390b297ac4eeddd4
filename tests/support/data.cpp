#include "support/data.h"

namespace matcheck::test {

double Inputs::bias_at(Index row, Index column) const {
  return bias && scalars.beta != 0 ? bias->get(row % bias->rows(), column % bias->columns()) : 0;
}

Operation Inputs::operation(const Operand& weights) const {
  return bias ? addmm(bias->view(), a.view(), weights, scalars) : mm(a.view(), weights);
}

Inputs make_inputs(DType dtype, Size size, Data data, Random& random, Layout a_layout,
                   Layout b_layout) {
  Inputs inputs = {Tensor(dtype, size.m, size.k, a_layout),
                   Tensor(dtype, size.k, size.n, b_layout)};
  const detail::DataSource source(data, dtype, size.k, random.bits());
  inputs.a.fill([&](Index row, Index k) { return source.a(row, k); });
  inputs.b.fill([&](Index k, Index column) { return source.b(k, column); });
  return inputs;
}

Inputs rounded_to_tf32(Inputs inputs, bool truncates) {
  for (Tensor* factor : {&inputs.a, &inputs.b}) {
    factor->fill([&](Index row, Index column) {
      return round_to(factor->get(row, column), DType::kF32, 11, truncates);
    });
  }
  return inputs;
}

Tensor normal_tensor(DType dtype, Index rows, Index columns, Random& random, double scale,
                     Layout layout) {
  Tensor tensor(dtype, rows, columns, layout);
  tensor.fill([&](Index, Index) { return scale * random.normal(); });
  return tensor;
}

}  // namespace matcheck::test
