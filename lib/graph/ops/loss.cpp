#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

// Whole logits never exist. A chunk of this many keeps the matrix units as busy as all of them would.
constexpr std::int64_t chunk_logits = std::int64_t{1} << 29;

// A power of two, which divides evenly into the tiles of a product.
std::int64_t chunk_rows(std::int64_t classes) { return std::bit_floor<std::uint64_t>(ceil_div(chunk_logits, classes)); }

LossTerm::Items emit_head(const Value& x, const Value& weight, const Value& bias, const Value& labels,
                          const Tensor& seed) {
  Graph& g = *x.graph;
  const std::int64_t classes = weight.shape[0];
  const std::int64_t padded = round_up(classes, classes > 128 ? 128 : 8);
  const Tensor w = g.padded(weight, padded);
  const Tensor b = bias ? g.padded(bias, padded) : Tensor{};
  const Tensor losses = g.tensor({x.rows()}, DType::f32);
  const Tensor hits = seed ? Value{} : g.tensor({x.rows()}, DType::f32);
  const Tensor dx = g.needs_gradient(x) ? g.tensor(x.shape) : Value{};

  const std::int64_t step = chunk_rows(padded);
  for (std::int64_t begin = 0; begin < x.rows(); begin += step) {
    const Range rows{begin, std::min(begin + step, x.rows())};
    const Tensor logits = g.tensor({rows.size(), padded});
    g.emit("matmul", {in("a", require_numbers(x).row_range(rows)), in("b", w), in("bias", b), out("y", logits)},
           {{"transpose_b", 1}});
    // Given a seed, this leaves the gradient in place of the logits.
    g.emit("cross_entropy",
           {inout("logits", logits), in("labels", labels.elements(rows)), in("seed", seed),
            out("losses", losses.elements(rows)), out("hits", hits.elements(rows))},
           {{"classes", classes}});
    if (dx) g.emit("matmul", {in("a", logits), in("b", w), out("y", dx.row_range(rows))});
    if (g.needs_gradient(w)) {
      g.emit("matmul", {in("a", logits), in("b", x.row_range(rows)), g.gradient_into("y", w)}, {{"transpose_a", 1}});
    }
    if (g.needs_gradient(b)) g.emit("column_sum", {in("x", logits), g.gradient_into("column_sum", b)});
  }
  g.add_gradient(x, dx);
  return {losses, hits};
}

}  // namespace

Loss cross_entropy(const Value& x, const Value& weight, const Value& bias, const Value& labels) {
  if (weight.shape.size() != 2 || weight.columns() != x.columns() || labels.count() != x.rows() ||
      (bias && bias.shape != Shape{weight.shape[0]})) {
    fail("cross_entropy: an input of {}, a weight of {} and labels of {} do not fit together", to_string(x.shape),
         to_string(weight.shape), to_string(labels.shape));
  }
  return {{{.emit = [=](const Tensor& seed) { return emit_head(x, weight, bias, labels, seed); },
            .items = x.rows(),
            .labels = x.graph->require_range(labels, {INT32_MIN, weight.shape[0]})}}};
}

Loss mean(const Value& x) {
  const auto emit = [=](const Tensor& seed) {
    if (x.graph->needs_gradient(x)) x.graph->emit("broadcast", {in("x", seed), x.graph->gradient_into("y", x)});
    return LossTerm::Items{require_numbers(x)};
  };
  return {{{.emit = emit, .items = x.count()}}};
}

}  // namespace ds
