#include <stdio.h>

#include "prices.h"

int main(void) { printf("%.2f\n", with_tax(9.99)); }
