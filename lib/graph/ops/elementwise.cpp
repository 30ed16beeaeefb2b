#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

// A map that is its own derivative: scaling, or dropout.
Value linear_map(const Value& x, const Tensor& random, const Attributes& attributes) {
  Graph& g = *x.graph;
  Value y = g.tensor(x.shape);
  g.emit("add", {in("x", require_numbers(x)), in("random", random), out("y", y)}, attributes);
  g.derivative(y, {x}, [=, &g](const Value& dy) {
    g.emit("add", {in("x", dy), in("random", random), g.gradient_into("y", x)}, attributes);
  });
  return y;
}

}  // namespace

Value activate(const Value& x, Activation function) {
  Graph& g = *x.graph;
  const Attributes attributes = {{"function", static_cast<int>(function)}};
  Value y = g.tensor(x.shape);
  g.emit("activation", {in("x", require_numbers(x)), out("y", y)}, attributes);
  g.derivative(y, {x}, [=, &g](const Value& dy) {
    const Value dx = g.tensor(x.shape);
    g.emit("activation_backward", {in("dy", dy), in("x", x), out("dx", dx)}, attributes);
    g.add_gradient(x, dx);
  });
  return y;
}

Value gated(const Value& x, Activation function) {
  Graph& g = *x.graph;
  if (x.columns() % 2 != 0) fail("gated: the last axis of {} has no two halves", to_string(x.shape));
  const Attributes attributes = {{"function", static_cast<int>(function)}};
  Value y = g.tensor(with_last(x.shape, x.columns() / 2));
  g.emit("gated", {in("x", require_numbers(x)), out("y", y)}, attributes);
  g.derivative(y, {x}, [=, &g](const Value& dy) {
    const Value dx = g.tensor(x.shape);
    g.emit("gated_backward", {in("dy", dy), in("x", x), out("dx", dx)}, attributes);
    g.add_gradient(x, dx);
  });
  return y;
}

Value operator*(const Value& a, const Value& b) {
  if (a.shape != b.shape) fail("cannot multiply {} and {}", to_string(a.shape), to_string(b.shape));
  Graph& g = *a.graph;
  Value y = g.tensor(a.shape);
  g.emit("multiply", {in("a", require_numbers(a)), in("b", require_numbers(b)), out("y", y)});
  g.derivative(y, {a, b}, [=, &g](const Value& dy) {
    if (g.needs_gradient(a)) g.emit("multiply", {in("a", dy), in("b", b), g.gradient_into("y", a)});
    if (g.needs_gradient(b)) g.emit("multiply", {in("a", dy), in("b", a), g.gradient_into("y", b)});
  });
  return y;
}

Value sum(const Value& x) {
  Graph& g = *x.graph;
  Value y = g.tensor(with_last(x.shape, 1));
  g.emit("row_sum", {in("x", require_numbers(x)), out("y", y)});
  g.derivative(y, {x}, [=, &g](const Value& dy) { g.emit("broadcast", {in("x", dy), g.gradient_into("y", x)}); });
  return y;
}

Value dropout(const Value& x, double probability) {
  if (!(probability >= 0 && probability < 1)) fail("dropout: {} is not from 0 up to 1", probability);
  Graph& g = *x.graph;
  if (probability == 0 || !g.training()) return x;
  return linear_map(x, g.random(), {{"dropout", probability}, {"site", g.next_site()}, {"batch", g.batch()}});
}

Value operator*(double factor, const Value& x) { return linear_map(x, {}, {{"scale", factor}}); }

Value operator+(const Value& a, const Value& b) {
  if (a.shape != b.shape) fail("cannot add {} and {}", to_string(a.shape), to_string(b.shape));
  Graph& g = *a.graph;
  Value y = g.tensor(a.shape);
  g.emit("add", {in("addend", require_numbers(a)), in("x", require_numbers(b)), out("y", y)});
  g.derivative(y, {a, b}, [=, &g](const Value& dy) {
    g.add_gradient(a, dy);
    g.add_gradient(b, dy);
  });
  return y;
}

// Gradients belong to buffers, so a view needs no derivative.
Value reshape(const Value& x, Shape shape) { return {x.reshaped(std::move(shape)), x.graph}; }

}  // namespace ds
