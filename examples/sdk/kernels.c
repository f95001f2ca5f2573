int toy_multiply(int left, int right) { return left * right; }
