#include "backend/cuda/launch.cuh"

namespace ds::cuda {
namespace {

// A map stores its results for the `n` elements at `index`, and returns them.

struct AddMap : AddOperands {
  using AddOperands::AddOperands;

  __device__ __forceinline__ Floats<> operator()(Size index, int n) const {
    Floats<> values = load(x, index, n);
    if (dropout) dropout.apply(values.v, index, pack_size);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) values[i] *= scale;
    if (addend) values += load(addend, index, n);
    if (y) store(y, index, n, values);
    return values;
  }
};

template <class T>
struct ActivationMap : ActivationOperands {
  using ActivationOperands::ActivationOperands;

  __device__ __forceinline__ Floats<> operator()(Size index, int n) const {
    Floats<> values = Pack<T>::load(x.data, index, n).widen();
    with_activation(function, [&](auto f) {
#pragma unroll
      for (int i = 0; i < pack_size; ++i) values[i] = activated<decltype(f)::value>(values[i]).value;
    });
    Pack<T>::narrow(values).store(y.data, index, n);
    return values;
  }
};

template <class T>
struct ActivationBackwardMap : ActivationOperands {
  using ActivationOperands::ActivationOperands;

  __device__ __forceinline__ Floats<> operator()(Size index, int n) const {
    const auto stored_x = Pack<T>::load(x.data, index, n);
    const auto stored_dy = Pack<T>::load(dy.data, index, n);
    Floats<> values = stored_x.widen();
    Floats<> gradient = stored_dy.widen();
    with_activation(function, [&](auto f) {
#pragma unroll
      for (int i = 0; i < pack_size; ++i) {
        const Activated result = activated<decltype(f)::value>(values[i]);
        values[i] = result.value;
        gradient[i] *= result.slope;
      }
    });
    Pack<T>::narrow(gradient).store(dx.data, index, n);
    if (y) Pack<T>::narrow(values).store(y.data, index, n);
    return gradient;
  }
};

template <class Map>
struct ByPack {
  Map map;
  Size count;

  __device__ void operator()(Size pack) const { map(pack * pack_size, elements_before(count, pack * pack_size)); }
};

// A thread for each pack of the result.
template <class T, bool Backward>
__global__ void __launch_bounds__(128) gated_kernel(const ActivationOperands op) {
  const Size width = op.x.columns / 2, across = ceil_div(width, blockDim.x * pack_size);
  const Size row = blockIdx.x / static_cast<unsigned>(across);
  const Size column = ((blockIdx.x - row * across) * blockDim.x + threadIdx.x) * pack_size;
  const Size in_x = 2 * row * width + column, in_y = row * width + column;
  const int n = elements_before(width, column);
  if (n == 0) return;
  const auto stored_gate = Pack<T>::load(op.x.data, in_x, n);
  const auto stored_up = Pack<T>::load(op.x.data, in_x + width, n);
  const auto stored_dy = Backward ? Pack<T>::load(op.dy.data, in_y, n) : Pack<T>{};
  Floats<> gate = stored_gate.widen(), up = stored_up.widen(), dy = stored_dy.widen(), y;
  with_activation(op.function, [&](auto f) {
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      const Activated result = activated<decltype(f)::value>(gate[i]);
      y[i] = result.value * up[i];
      gate[i] = dy[i] * up[i] * result.slope;
      up[i] = dy[i] * result.value;
    }
  });
  if (op.y) Pack<T>::narrow(y).store(op.y.data, in_y, n);
  if (!Backward) return;
  Pack<T>::narrow(gate).store(op.dx.data, in_x, n);
  Pack<T>::narrow(up).store(op.dx.data, in_x + width, n);
}

Kernel gated(const Call& call) {
  const ActivationOperands op(call);
  const auto kernel = with_type(
      op.x.dtype, [&](auto t) { return op.dy ? gated_kernel<decltype(t), true> : gated_kernel<decltype(t), false>; });
  const Size blocks = op.x.rows * ceil_div(op.x.columns / 2, 128 * pack_size);
  return [=, stream = stream_of(call)] { launch(kernel, blocks, 128, 0, stream, op); };
}

// A block for each row, and a thread for each pair of packs.
template <class T>
__global__ void __launch_bounds__(256) rope_kernel(const RopeOperands op) {
  const int half = op.table.columns / 2, packs = (half + pack_size - 1) / pack_size;
  const int heads = static_cast<int>(op.x.columns) / (2 * half);
  const Size turns = blockIdx.x % static_cast<unsigned>(op.table.rows) * op.table.columns;
  for (int pair = threadIdx.x; pair < heads * packs; pair += blockDim.x) {
    const int head = pair / packs, j = pair % packs * pack_size, n = elements_before(half, j);
    const Size index = blockIdx.x * op.x.columns + head * 2 * half + j;
    const auto stored_first = Pack<T>::load(op.x.data, index, n);
    const auto stored_second = Pack<T>::load(op.x.data, index + half, n);
    const auto cosines = Pack<float>::load(op.table.data, turns + j, n);
    const auto sines = Pack<float>::load(op.table.data, turns + half + j, n);
    Floats<> first = stored_first.widen(), second = stored_second.widen();
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (head < op.rotated_heads) op.rotate(first[i], second[i], cosines[i], sines[i]);
    }
    Pack<T>::narrow(first).store(op.y.data, index, n);
    Pack<T>::narrow(second).store(op.y.data, index + half, n);
  }
}

Kernel rope(const Call& call) {
  const RopeOperands op(call);
  const auto kernel = with_type(op.x.dtype, [](auto t) { return rope_kernel<decltype(t)>; });
  const Size threads = std::min<Size>(round_up(ceil_div(op.x.columns, 2 * pack_size), 32), 256);
  return [=, stream = stream_of(call)] { launch(kernel, op.x.rows, threads, 0, stream, op); };
}

constexpr int column_lanes = 32;
constexpr int row_lanes = 8;

template <class Map>
__global__ void __launch_bounds__(column_lanes* row_lanes)
    map_and_sum_columns(const Map map, Size rows, const ColumnSums sums) {
  __shared__ Floats<> shared[column_lanes * row_lanes];
  const Size column = (Size{blockIdx.x} * column_lanes + threadIdx.x) * pack_size;
  const int n = elements_before(sums.columns, column);
  Floats<> sum{};
  for (Size row = blockIdx.y * row_lanes + threadIdx.y; n > 0 && row < rows; row += gridDim.y * row_lanes) {
    sum += map(row * sums.columns + column, n);
  }
  sums.leave(0, blockIdx.y, column, sum, shared);
}

__global__ void __launch_bounds__(1024) finish_kernel(const __grid_constant__ ColumnSums sums, int first) {
  __shared__ float shared[32][33];
  const Array& result = sums.results[first + blockIdx.y];
  if (!result) return;
  const float* partials = sums.partials + (first + blockIdx.y) * sums.blocks * sums.columns;
  const Size column = blockIdx.x * 32 + threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (Size block = threadIdx.y; column < sums.columns && block < sums.blocks; block += 32) {
    sum += partials[block * sums.columns + column];
  }
  shared[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  sum = across_warp(shared[threadIdx.x][threadIdx.y]);
  const Size summed = blockIdx.x * 32 + threadIdx.y;
  if (threadIdx.x == 0 && summed < sums.columns) result.put(summed, sum);
}

template <class Map>
Kernel mapping(const Call& call, const Context& context) {
  const Map map(call);
  const cudaStream_t stream = stream_of(call);
  if (!map.column_sum) {
    return [=] { for_each(stream, ceil_div(map.x.count(), pack_size), ByPack<Map>{map, map.x.count()}); };
  }
  const Size columns = map.column_sum.count();
  const Size rows = map.x.count() / columns;
  const Size across = ceil_div(columns, column_lanes * pack_size);
  const Size resident = resident_blocks(context, map_and_sum_columns<Map>, column_lanes * row_lanes);
  const Size down = std::clamp<Size>(resident / across, 1, ceil_div(rows, row_lanes));
  if (4 * down * columns > Context::workspace_bytes)
    refuse("a bias of " + std::to_string(columns) + " numbers is over the GPU's limit of 16777216");
  const ColumnSums sums{{map.column_sum}, reinterpret_cast<float*>(context.workspace), down, columns};
  return [=] {
    launch(map_and_sum_columns<Map>, dim3(across, down), dim3(column_lanes, row_lanes), 0, stream, map, rows, sums);
    finish_column_sums(stream, sums);
  };
}

template <template <class> class Map>
KernelFactory typed_mapping(const Context& context) {
  return [&context](const Call& call) {
    return with_type(call["x"].dtype, [&](auto t) { return mapping<Map<decltype(t)>>(call, context); });
  };
}

struct Noise {
  std::uint64_t* words;

  // Random signs and mantissas, under exponents that make each half a small number as bf16, fp16 or the top of an fp32.
  __device__ void operator()(Size i) const { words[i] = random_bits(0, i) & 0x81FF81FF81FF81FF | 0x3A003A003A003A00; }
};

}  // namespace

void finish_column_sums(cudaStream_t stream, const ColumnSums& sums) {
  const auto& [a, b, c] = sums.results;
  const bool are_tied = (a && (a.data == b.data || a.data == c.data)) || (b && b.data == c.data);
  const int results = c ? 3 : b ? 2 : 1, at_once = are_tied ? 1 : results;
  for (int first = 0; first < results; first += at_once)
    launch(finish_kernel, dim3(ceil_div(sums.columns, 32), at_once), dim3(32, 32), 0, stream, sums, first);
}

void fill_with_noise(cudaStream_t stream, void* data, Size bytes) {
  for_each(stream, bytes / 8, Noise{static_cast<std::uint64_t*>(data)});
}

void add_elementwise_kernels(KernelTable& table, Context& context) {
  table["add"] = table["column_sum"] = [&context](const Call& call) { return mapping<AddMap>(call, context); };
  table["activation"] = typed_mapping<ActivationMap>(context);
  table["activation_backward"] = typed_mapping<ActivationBackwardMap>(context);
  table["gated"] = table["gated_backward"] = gated;
  table["rope"] = rope;
  table["fill"] = [](const Call& call) -> Kernel {
    return [y = call["y"], stream = stream_of(call)] {
      check(cudaMemsetAsync(y.data, 0, y.count() * size_of(y.dtype), stream));
    };
  };
}

}  // namespace ds::cuda
