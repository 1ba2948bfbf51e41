"""TensorRT 10, TensorRT 11 and TensorRT for RTX, through the API that they share."""
