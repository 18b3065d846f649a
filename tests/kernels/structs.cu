struct P {
  int a;
  float b;
};

__global__ void total(const P* items, float* out) {
  out[threadIdx.x] = items[threadIdx.x].a + items[threadIdx.x].b;
}

struct Pair {
  __device__ Pair() {}
  short low, high;
};

struct alignas(16) Particle {
  float3 position;
  float velocity[3];
  Pair tags[2];
  double mass;
};

__global__ void advance(Particle* particles, P step) {
  Particle& particle = particles[threadIdx.x];
  particle.position.y += step.b * particle.velocity[1];
  particle.tags[1].high += step.a;
}
