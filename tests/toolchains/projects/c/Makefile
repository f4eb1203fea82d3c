CFLAGS = -Wall -MMD

total: main.o libprices.a
	$(CC) -o $@ $^ -lm -pthread

libprices.a: prices.o
	$(AR) rcs $@ $^

check: total
	./total

-include *.d
