// What runtime/live/host_frames.py does, for frames on the GPU. device_frames.py defines the names in capitals.
// These stay outside the engine, so that the raw frame can be made while the engine hangs.

#if TENSOR
typedef float Sample;
#else
typedef unsigned char Sample;
#endif

// The level of one channel of a camera's frame.
__device__ int level(const unsigned char* frame, int x, int y, int channel) {
#if YUV
    const float matrix[3][3] = YUV_MATRIX, zero[3] = YUV_ZERO;
    const int pair = x & ~1, step = NV12 ? 1 : 2;
    const int chroma = NV12 ? (HEIGHT + y / 2) * WIDTH + pair : 2 * (y * WIDTH + pair) + 1 - LUMA_BYTE;
    const int yuv[3] = {frame[step * (y * WIDTH + x) + LUMA_BYTE], frame[chroma], frame[chroma + step]};
    float value = 0.5f;
    for (int i = 0; i < 3; i++) value += matrix[channel][i] * (yuv[i] - zero[i]);
    return value < 0 ? 0 : value > 255 ? 255 : (int)value;
#elif BAYER
    const int mosaic[2][2] = MOSAIC;
    x += (x == 0) - (x == WIDTH - 1);
    y += (y == 0) - (y == HEIGHT - 1);
    if (mosaic[y & 1][x & 1] == channel) return frame[y * WIDTH + x];
    int total = 0, count = 0;
    for (int row = y - 1; row <= y + 1; row++)
        for (int column = x - 1; column <= x + 1; column++)
            if (mosaic[row & 1][column & 1] == channel) total += frame[row * WIDTH + column], count++;
    return (total + count / 2) / count;
#else
    return frame[3 * (y * WIDTH + x) + (BGR_IN ? 2 - channel : channel)];
#endif
}

// Where a result keeps one channel of a pixel.
__device__ long long place(int x, int y, int channel) {
    const long long width = WIDTH * SCALE, pixel = y * width + x;
    return TENSOR ? channel * width * HEIGHT * SCALE + pixel : 3 * pixel + (BGR_OUT ? 2 - channel : channel);
}

// A thread for each pixel of the result.
extern "C" __global__ void raw(const unsigned char* frame, Sample* result) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= WIDTH * SCALE) return;
    for (int channel = 0; channel < 3; channel++)
        result[place(x, y, channel)] = level(frame, x / SCALE, y / SCALE, channel) / (TENSOR ? 255.0f : 1.0f);
}

// A thread for each pixel of the rows that are compared.
extern "C" __global__ void change(const unsigned char* frame, const Sample* result, unsigned* total) {
    const int rows[] = ROWS;
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = rows[blockIdx.y];
    if (x >= WIDTH) return;
    unsigned sum = 0;
    for (int channel = 0; channel < 3; channel++) {
        const int restored = result[place(x * SCALE, y * SCALE, channel)] * (TENSOR ? 255.0f : 1.0f) + 0.5f;
        const int difference = restored - level(frame, x, y, channel);
        sum += difference < 0 ? -difference : difference;
    }
    atomicAdd(total, sum);
}
