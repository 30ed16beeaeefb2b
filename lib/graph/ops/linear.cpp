#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

Value product(const Value& x, const Value& weight, const Value& bias, bool out_first) {
  Graph& g = *x.graph;
  if (weight.shape.size() != 2 || weight.shape[out_first ? 1 : 0] != x.columns()) {
    fail("{}: a weight of {} does not fit an input of {}", out_first ? "linear" : "affine", to_string(weight.shape),
         to_string(x.shape));
  }
  Value y = g.tensor(with_last(x.shape, weight.shape[out_first ? 0 : 1]));
  if (bias && bias.count() != y.columns()) {
    fail("a bias of {} does not fit an output of {}", to_string(bias.shape), to_string(y.shape));
  }
  g.emit(
      "matmul",
      {in("a", require_numbers(x)), in("b", require_numbers(weight)), in("bias", require_numbers(bias)), out("y", y)},
      {{"transpose_b", out_first}, {"gradient_operand", 0}});

  g.derivative(y, {x, weight, bias}, [=, &g](const Value& dy) {
    if (g.needs_gradient(bias)) g.emit("column_sum", {in("x", dy), g.gradient_into("column_sum", bias)});
    if (g.needs_gradient(weight)) {
      g.emit("matmul", {in("a", out_first ? dy : x), in("b", out_first ? x : dy), g.gradient_into("y", weight)},
             {{"transpose_a", true}, {"gradient_operand", out_first ? 1 : 2}});
    }
    if (g.needs_gradient(x)) {
      g.emit("matmul", {in("a", dy), in("b", weight), g.gradient_into("y", x)},
             {{"transpose_b", !out_first}, {"gradient_operand", 1}});
    }
  });
  return y;
}

}  // namespace

Value linear(const Value& x, const Value& weight, const Value& bias) { return product(x, weight, bias, true); }

Value affine(const Value& x, const Value& weight, const Value& bias) { return product(x, weight, bias, false); }

}  // namespace ds
