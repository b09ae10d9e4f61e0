check: solver
	./solver
