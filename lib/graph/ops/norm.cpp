#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

Value norm(const Value& x, const Value& weight, const Value& bias, double epsilon, bool centred) {
  Graph& g = *x.graph;
  if (weight.count() != x.columns() || (bias && bias.count() != x.columns())) {
    fail("norm: a weight of {} or its bias does not fit an input of {}", to_string(weight.shape), to_string(x.shape));
  }
  Value y = g.tensor(x.shape);
  const Value stats = g.tensor({x.rows(), 2}, DType::f32);  // the mean and 1/deviation
  g.emit("norm",
         {in("x", require_numbers(x)), in("weight", require_numbers(weight)), in("bias", require_numbers(bias)),
          out("y", y), out("stats", stats)},
         {{"epsilon", epsilon}, {"centred", centred}});

  g.derivative(y, {x, weight, bias}, [=, &g](const Value& dy) {
    const Value dx = g.needs_gradient(x) ? g.tensor(x.shape) : Value{};
    g.emit("norm_backward",
           {in("dy", dy), in("x", x), in("weight", weight), in("stats", stats), out("dx", dx),
            g.gradient_into("dweight", weight), g.gradient_into("dbias", bias)},
           {{"centred", centred}});
    g.add_gradient(x, dx);
  });
  return y;
}

}  // namespace

Value layer_norm(const Value& x, const Value& weight, const Value& bias, double epsilon) {
  return norm(x, weight, bias, epsilon, true);
}

Value rms_norm(const Value& x, const Value& weight, double epsilon) { return norm(x, weight, {}, epsilon, false); }

}  // namespace ds
