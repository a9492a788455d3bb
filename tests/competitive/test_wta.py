from contract import contract
from ujax import wta

TestContract = contract(
    wta, k=4, conscience=1.0, sweep={"learning_rate": [0.1, 0.3], "leak": [0.0, 0.1]}
)
