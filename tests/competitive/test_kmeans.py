from contract import contract
from ujax import kmeans

TestContract = contract(kmeans, k=4, sweep={"memory": [0.0, 1.0]})
