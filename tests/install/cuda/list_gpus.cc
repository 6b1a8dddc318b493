// Opens each GPU, and prints its name.
#include <iostream>

#include "weft/engine/backend/cuda/cuda_device.h"

int main() {
  for (int gpu = 0; gpu < weft::cuda_device_count(); ++gpu) {
    std::cout << weft::make_cuda_device(gpu)->info().name << '\n';
  }
}
