# Installs the toy SDK: make -C examples/sdk PREFIX=/absolute/folder
LIB = $(PREFIX)/lib

install:
	mkdir -p "$(LIB)/toy" "$(PREFIX)/include"
	$(CC) -shared -fPIC -O2 kernels.c -Wl,-soname,libtoy_kernels.so.1 -o "$(LIB)/libtoy_kernels.so.1"
	$(CC) -shared -fPIC -O2 toy.c -ldl -Wl,-soname,libtoy.so.1 -Wl,-rpath,'$$ORIGIN' -o "$(LIB)/libtoy.so.1.2.0"
	ln -sf libtoy.so.1.2.0 "$(LIB)/libtoy.so.1"
	ln -sf libtoy.so.1 "$(LIB)/libtoy.so"
	cp toy.h "$(PREFIX)/include"
	cp ../../LICENSE "$(PREFIX)"
	echo 6 > "$(LIB)/toy/factor.txt"
	echo 1.2.0 > "$(PREFIX)/VERSION"
