// A convolution is a matrix product over the image's patches.
#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

struct Sweep {
  Shape shape;  // of the result, with the input's channels
  Attributes attributes;
};

Sweep sweep(const Value& x, std::int64_t height, std::int64_t width, const Window& window) {
  if (x.shape.size() != 4 || window.stride < 1 || window.padding < 0 || x.shape[1] + 2 * window.padding < height ||
      x.shape[2] + 2 * window.padding < width) {
    fail("a window of {} x {} does not fit images of {}", height, width, to_string(x.shape));
  }
  const auto steps = [&](std::int64_t size, std::int64_t span) {
    return (size + 2 * window.padding - span) / window.stride + 1;
  };
  return {{x.shape[0], steps(x.shape[1], height), steps(x.shape[2], width), x.shape[3]},
          {{"height", height}, {"width", width}, {"stride", window.stride}, {"padding", window.padding}}};
}

// Each patch is in the order of channel, row, column, like a PyTorch filter.
Value patches(const Value& x, std::int64_t height, std::int64_t width, const Window& window) {
  Graph& g = *x.graph;
  const Sweep grid = sweep(x, height, width, window);
  Value y = g.tensor(with_last(grid.shape, x.columns() * height * width));
  g.emit("patches", {in("x", require_numbers(x)), out("y", y)}, grid.attributes);
  g.derivative(y, {x}, [=, &g](const Value& dy) {
    g.emit("patches_backward", {in("y", dy), g.gradient_into("x", x)}, grid.attributes);
  });
  return y;
}

}  // namespace

Value convolution(const Value& x, const Value& weight, const Value& bias, std::int64_t stride, std::int64_t padding) {
  if (weight.shape.size() != 4 || weight.shape[1] != x.columns()) {
    fail("convolution: a weight of {} does not fit images of {}", to_string(weight.shape), to_string(x.shape));
  }
  const Value columns = patches(x, weight.shape[2], weight.shape[3], {.stride = stride, .padding = padding});
  return linear(columns, reshape(weight, {weight.shape[0], columns.columns()}), bias);
}

Value flatten_image(const Value& x) {
  if (x.shape.size() != 4) fail("flatten_image: {} is not a batch of images", to_string(x.shape));
  return reshape(patches(x, x.shape[1], x.shape[2], {}), {x.shape[0], x.count() / x.shape[0]});
}

Value max_pool(const Value& x, const Window& window) {
  Graph& g = *x.graph;
  if (2 * window.padding > window.size)
    fail("max_pool: a padding of {} is over half the window of {}", window.padding, window.size);
  const Sweep grid = sweep(x, window.size, window.size, window);
  Value y = g.tensor(grid.shape);
  const Value chosen = g.tensor(grid.shape, DType::i32);  // the place in the window
  g.emit("max_pool", {in("x", require_numbers(x)), out("y", y), out("chosen", chosen)}, grid.attributes);
  g.derivative(y, {x}, [=, &g](const Value& dy) {
    g.emit("patches_backward", {in("y", dy), in("chosen", chosen), g.gradient_into("x", x)}, grid.attributes);
  });
  return y;
}

}  // namespace ds
