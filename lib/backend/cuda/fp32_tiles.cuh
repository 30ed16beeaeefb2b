// Products of fp32 tiles in shared memory, on the tensor cores of Ampere and later.
//
// Those take TF32, which has 11 of fp32's 24 bits. So each number is split into two such parts, and each product is
// made of three, which leaves an error near 2^-21.
#pragma once

#include "backend/cuda/launch.cuh"

namespace ds::cuda {

struct Tf32Parts {
  std::uint32_t high, low;

  __device__ Tf32Parts(float value) {
    high = (__float_as_uint(value) + 0x1000) & ~0x1FFFU;
    low = __float_as_uint(value - __uint_as_float(high));
  }
};

// One warp adds a 16 x 8 by 8 x 8 product to its sums, in the layout of PTX's mma.m16n8k8.
__device__ __forceinline__ void add_fragment_product(float& c0, float& c1, float& c2, float& c3,
                                                     const Tf32Parts (&a)[4], Tf32Parts b0, Tf32Parts b1) {
#if __CUDA_ARCH__ >= 800
  const auto add = [&](std::uint32_t Tf32Parts::*of_a, std::uint32_t Tf32Parts::*of_b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a[0].*of_a), "r"(a[1].*of_a), "r"(a[2].*of_a), "r"(a[3].*of_a), "r"(b0.*of_b), "r"(b1.*of_b));
  };
  add(&Tf32Parts::low, &Tf32Parts::high), add(&Tf32Parts::high, &Tf32Parts::low);
  add(&Tf32Parts::high, &Tf32Parts::high);
#endif
}

// A matrix in global memory, in groups of four numbers. Past its edges it reads as zeros.
struct Fp32Matrix {
  float* data;
  Size stride, rows, columns;

  __device__ float4* at(Size row, int column) const {
    return row < rows && column < columns ? reinterpret_cast<float4*>(data + row * stride + column) : nullptr;
  }
  __device__ float4 get(Size row, int column) const {
    const float4* place = at(row, column);
    return place != nullptr ? *place : float4{};
  }
};

// A block keeps tiles of 64 rows, 16 for each warp, and multiplies them with tiles that pass by.
template <int width>
struct Fp32Tiles {
  static constexpr int threads = 128, kept_rows = 64, passing_rows = 4096 / width;
  // A thread's part of a result. Four lanes share each row.
  static constexpr int rows = 2, columns = passing_rows / 4, spans = width / 16;

  using Row = float[width + 4];  // the padding spreads the rows over the banks
  using Kept = Row[kept_rows];
  using Passing = Row[passing_rows];
  struct Scores {
    float at[rows][columns] = {};  // [row(i)][column(j)]
  };
  struct Sums {
    float4 at[rows][spans] = {};  // [row(i)][four from span(s)]
  };

  __device__ static int lane() { return threadIdx.x % 4; }
  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int row(int i) { return threadIdx.x / 32 * 16 + group() + 8 * i; }
  __device__ static int column(int j) { return j / 2 * 8 + 2 * lane() + j % 2; }
  __device__ static int span(int s) { return s / 2 * 32 + 8 * lane() + s % 2 * 4; }
  __device__ static float4& four(float& first) { return reinterpret_cast<float4&>(first); }

  template <class Combine = Plus>
  __device__ static float across_row(float value, Combine combine = {}) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
  }

  template <int height>
  __device__ static void load(Row (&tile)[height], const Fp32Matrix& from, Size first) {
    constexpr int per_row = width / 4, rows_at_once = threads / per_row;
    const int top = threadIdx.x / per_row, left = threadIdx.x % per_row * 4;
#pragma unroll
    for (int i = 0; i < height; i += rows_at_once) four(tile[top + i][left]) = from.get(first + top + i, left);
  }

  __device__ static void store(const Fp32Matrix& to, Size first, const Sums& sums) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int s = 0; s < spans; ++s) {
        if (float4* place = to.at(first + row(i), span(s))) *place = sums.at[i][s];
      }
    }
  }

  __device__ static void rescale(Sums& sums, int i, float factor) {
#pragma unroll
    for (float4& sum : sums.at[i]) sum = {factor * sum.x, factor * sum.y, factor * sum.z, factor * sum.w};
  }

  // Each row of `a` with each row of `b`. The terms' order does not matter, so a lane takes those that lie together.
  __device__ static Scores dots(Kept& a, Passing& b) {
    Scores scores;
    auto& [upper, lower] = scores.at;
#pragma unroll 2
    for (int s = 0; s < spans; ++s) {
      const float4 above = four(a[row(0)][span(s)]), below = four(a[row(1)][span(s)]);
      const Tf32Parts front[] = {above.x, below.x, above.y, below.y}, back[] = {above.z, below.z, above.w, below.w};
#pragma unroll
      for (int j = 0; j < columns; j += 2) {
        const float4 right = four(b[4 * j + group()][span(s)]);
        add_fragment_product(upper[j], upper[j + 1], lower[j], lower[j + 1], front, right.x, right.y);
        add_fragment_product(upper[j], upper[j + 1], lower[j], lower[j + 1], back, right.z, right.w);
      }
    }
    return scores;
  }

  // sums += scores x b. Tensor cores round their sums towards zero, so they only get those of one tile.
  __device__ static void add_product(Sums& sums, const Scores& scores, Passing& b) {
#pragma unroll
    for (int s = 0; s < spans; s += 2) {
      float4 c[4] = {};
#pragma unroll
      for (int j = 0; j < columns; j += 2) {
        const Tf32Parts left[] = {scores.at[0][j], scores.at[1][j], scores.at[0][j + 1], scores.at[1][j + 1]};
        const float4 even = four(b[column(j)][16 * s + 4 * group()]);
        const float4 odd = four(b[column(j + 1)][16 * s + 4 * group()]);
        add_fragment_product(c[0].x, c[1].x, c[2].x, c[3].x, left, even.x, odd.x);
        add_fragment_product(c[0].y, c[1].y, c[2].y, c[3].y, left, even.y, odd.y);
        add_fragment_product(c[0].z, c[1].z, c[2].z, c[3].z, left, even.z, odd.z);
        add_fragment_product(c[0].w, c[1].w, c[2].w, c[3].w, left, even.w, odd.w);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float4& sum = sums.at[i / 2][s + i % 2];
        sum = {sum.x + c[i].x, sum.y + c[i].y, sum.z + c[i].z, sum.w + c[i].w};
      }
    }
  }
};

}  // namespace ds::cuda
